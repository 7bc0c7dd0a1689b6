"""Runs parsers' targets under libFuzzer. Their names come first, joined by commas, then libFuzzer's own flags.

After each target's output it prints `EXIT NAME CODE`, and it fails if any of them did.
"""

import importlib
import os
import sys

import atheris

with atheris.instrument_imports(include=["deskbox", "soak", "h11", "ipaddress"]):
    parsers = importlib.import_module("soak.parsers")


def fuzz(name):
    target, examples = parsers.TARGETS[name]
    pending = list(examples)

    def mutate(data, max_size, seed):
        """Feeds the examples first, so that no corpus folder is needed."""
        return pending.pop()[:max_size] if pending else atheris.Mutate(data, max_size)

    atheris.Setup([sys.argv[0], *sys.argv[2:]], target, custom_mutator=mutate)
    atheris.Fuzz()
    sys.exit()


# libFuzzer runs once in a process, and instrumenting takes seconds, so each target gets a fork.
has_failed = False
for name in sys.argv[1].split(","):
    if (pid := os.fork()) == 0:
        fuzz(name)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    has_failed |= code != 0
    print(f"\nEXIT {name} {code}", flush=True)
sys.exit(has_failed)
