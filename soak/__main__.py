"""Fuzzes each parser and each route, then runs clients against a server that is being killed."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from . import chaos, parsers, project, routes


def main():
    parser = argparse.ArgumentParser(prog="make soak ARGS=", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--operations", type=int, default=100_000)
    parser.add_argument("--clients", type=int, default=50)
    parser.add_argument("--inputs", type=int, default=100_000, help="For each parser.")
    parser.add_argument("--requests", type=int, default=25, help="Good ones for each route, and as many bad.")
    parser.add_argument("--project-operations", type=int, default=3000, help="By a person and two boxes, in all.")
    options = parser.parse_args()
    for name in parsers.TARGETS if options.inputs else ():
        done = subprocess.run(parsers.command(name, options.inputs, options.seed), capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stdout + done.stderr[-3000:])
        print(f"{name}: {options.inputs} inputs", flush=True)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        if options.requests:
            print("routes:", routes.fuzz(Path(folder, "routes"), options.seed, options.requests), flush=True)
        if options.operations:
            print("kills:", chaos.soak(Path(folder, "kills"), options.seed, options.operations, options.clients))
        if options.project_operations:
            print("project:", project.soak(Path(folder, "project"), options.seed, options.project_operations))


main()
