"""Runs one of the parsers' targets under libFuzzer. Its name comes first, then libFuzzer's own flags."""

import importlib
import sys

import atheris

with atheris.instrument_imports(include=["deskbox", "soak", "h11", "ipaddress"]):
    parsers = importlib.import_module("soak.parsers")

target, examples = parsers.TARGETS[sys.argv[1]]
pending = list(examples)


def mutate(data, max_size, seed):
    """Feeds the examples first, so that no corpus folder is needed."""
    return pending.pop()[:max_size] if pending else atheris.Mutate(data, max_size)


atheris.Setup([sys.argv[0], *sys.argv[2:]], target, custom_mutator=mutate)
atheris.Fuzz()
