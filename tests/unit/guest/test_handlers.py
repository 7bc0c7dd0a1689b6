"""mypy checks a handler against the type that it names. This checks that it names the type of its request."""

from unittest import mock

from deskbox.guest.ops.commands import Commands
from deskbox.guest.programs import main, pod
from deskbox.guest.shared import requests


def test_every_declared_request_has_a_handler_that_takes_its_arguments(monkeypatch):
    monkeypatch.setattr(main, "_lazy", lambda load, name: getattr(load(), name))
    monkeypatch.setattr(pod, "TlsServer", mock.Mock())
    guest = main.Guest()
    guest._commands = mock.Mock()
    guest._add_handlers(object.__new__(Commands))
    handlers = guest.handlers | pod._Pod().handlers

    operations = [each for each in vars(requests).values() if isinstance(each, requests.Operation)]
    assert sorted((name, handler.__annotations__["args"]) for name, handler in handlers.items()) == sorted(
        (operation.name, f"requests.{operation.args_type.__name__}") for operation in operations
    )


def test_a_request_holds_only_the_arguments_that_were_given():
    request = requests.PROCESS_SIGNAL(id="a1", signal="SIGINT")
    assert (request.operation.name, request.args) == ("process.signal", {"id": "a1", "signal": "SIGINT"})
