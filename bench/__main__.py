"""Runs the measures named in the arguments, or all but `scale`, and prints a table. It fails if a target is missed."""

import os
import platform
import sys
import tempfile
from pathlib import Path

from tests.support.server import Server

from . import (
    browser,
    code,
    core,
    e2b,
    everyday,
    images,
    kubernetes,
    load,
    passthrough,
    previews,
    repository,
    run,
    scale,
    snapshots,
    terminal,
    whatsapp,
)

MEASURES = {
    measure.__name__: measure
    for measure in (
        core.start,
        core.spare,
        images.image,
        images.docker,
        e2b.e2b,
        code.code,
        core.echo,
        core.idle,
        everyday.project,
        everyday.everyday,
        repository.repository,
        load.neighbours,
        load.transfer,
        load.tenfold,
        core.bulk,
        core.listing,
        terminal.typing,
        terminal.cat,
        passthrough.keystroke,
        run.run,
        previews.previews,
        browser.browser,
        snapshots.fork,
        snapshots.snapshot,
        whatsapp.search,
        kubernetes.kubernetes,
        load.crowd,  # late, as the kernel goes on tidying up after 1,000 boxes
        core.burst,
        scale.scale,
    )
}
NEED_ROOT = ("start", "spare", "burst", "transfer", "image", "docker", "e2b", "snapshot", "kubernetes", "scale")


def main():
    names = sys.argv[1:] or [name for name in MEASURES if name != "scale"]  # which alone takes as long as the rest
    if not set(names) <= set(MEASURES):
        sys.exit(f"Choose from: {', '.join(MEASURES)}.")
    if (for_root := [name for name in names if name in NEED_ROOT]) and os.geteuid():
        sys.exit(f"These run engines, which needs root: {', '.join(for_root)}. Use sudo, or name the others.")
    print(
        f"{os.cpu_count()} cores, {platform.machine()}, Linux {platform.release()}, "
        f"Python {platform.python_version()}\n"
    )
    print("| Measure | Deskbox | Baseline | Ratio | Target |\n|---|---|---|---|---|")
    missed = False
    # Not in /tmp, which is often memory: a box's files and its database belong on a disk.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        server = Server(Path(folder), "--spare-boxes=0", env=core.user_env()).start()
        try:
            for name in names:
                for figure in MEASURES[name](server):
                    target = figure.target + ("" if figure.met else " **(missed)**")
                    print(
                        f"| {figure.measure} | {figure.ours} | {figure.baseline} | {figure.result} | {target} |",
                        flush=True,
                    )
                    missed |= not figure.met
        finally:
            server.close()
    sys.exit(missed)


main()
