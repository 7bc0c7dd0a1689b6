"""Finding out what is really installed in a box."""

from ..auth.calls import unaudited
from .files.paths import Scope
from .shell import commands, output

_PROGRAMS = """
    python3 pip uv node npm pnpm yarn bun go cargo java mvn ruby php gcc g++ clang make cmake git gh glab curl wget
    ssh jq rg zip unzip vim tmux sqlite3 psql kubectl aws gcloud rclone
"""
# Versions are asked only where they decide what code can be written: some programs take seconds to tell.
_PROBE_SCRIPT = """
for name; do
    command -v "$name" >/dev/null || continue
    case $name in
        python3 | node | cargo | gcc) version=$("$name" --version 2>/dev/null) ;;
        go) version=$(go version 2>/dev/null) ;;
        *) version= ;;
    esac
    echo $name $(echo "$version" | grep -oE '[0-9]+(\\.[0-9]+)+' | head -n 1)
done
"""


async def installed(scope: Scope) -> list[str]:
    """Returns the common programs that the box has, some with their versions."""
    command = commands.Command(argv=["sh", "-c", _PROBE_SCRIPT, "probe", *_PROGRAMS.split()], timeout=20)
    with unaudited():
        result = await commands.run(scope, command, 4096)
    return output.decode(result.streams[0].head).splitlines()
