import pytest

from deskbox.adapters.inspect_ai.dockerfile import Copy, Dockerfile, Run, Workdir
from deskbox.adapters.inspect_ai.service import Build
from deskbox.base.errors import DeskboxError


@pytest.fixture
def parse(tmp_path):
    def parse(text, **args):
        (tmp_path / "Dockerfile").write_text(text)
        return Dockerfile(Build(tmp_path, tmp_path / "Dockerfile", tuple(args.items())))

    return parse


def test_a_build_argument_overrides_its_default(parse):
    assert parse("ARG TAG=1\nFROM base:$TAG", TAG="2").base == "base:2"


def test_steps_keep_their_first_line_and_the_state_before_them(parse):
    text = "FROM x\nENV A='1 2'\nWORKDIR app\nRUN a \\\n# comment\n&& b\nCOPY --chmod=755 f ."
    assert parse(text).plan({}, "/srv").steps == [
        Workdir(3, "/srv/app", None),
        Run(4, ["/bin/sh", "-c", "a && b"], {"A": "1 2"}, "/srv/app", None),
        Copy(7, ["f"], "/srv/app/", None, 0o755),
    ]


@pytest.mark.parametrize("line", ["FROM y", "ADD a b", "COPY --from=y a b", "RUN cat <<EOF"])
def test_what_needs_docker_is_refused_with_its_line(parse, line):
    with pytest.raises(DeskboxError, match=r"line 2: .* needs a Docker engine"):
        parse(f"FROM x\n{line}")
