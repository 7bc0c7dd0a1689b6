import importlib
import pkgutil

import pytest

from deskbox.cli import commands
from deskbox.cli.parser import build_parser


def command_names(parser):
    return list(parser._subparsers._group_actions[0].choices)


def test_the_table_lists_every_declared_command():
    modules = [
        importlib.import_module(f"{commands.__name__}.{module.name}")
        for module in pkgutil.iter_modules(commands.__path__)
    ]
    declared = [name for module in modules for name in module.commands._builders]
    assert sorted(command_names(build_parser())) == sorted(declared)


def test_only_the_named_command_is_built():
    assert command_names(build_parser(only="ls")) == ["ls"]
    assert command_names(build_parser(only="--help")) == command_names(build_parser())


@pytest.mark.parametrize(("argv", "exit_code"), [(["exec", "box", "ls"], 125), (["token", "ls"], 1)])
def test_exec_has_its_own_exit_code_for_errors(argv, exit_code):
    assert build_parser(only=argv[0]).parse_args(argv).error_exit_code == exit_code


def test_help_lists_every_command_without_loading_one(monkeypatch):
    expected = build_parser().format_help()
    monkeypatch.setattr("deskbox.cli.parser.importlib", None)
    assert build_parser(only="--help").format_help() == expected
