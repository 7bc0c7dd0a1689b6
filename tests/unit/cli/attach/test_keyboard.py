import pytest

from deskbox.cli.attach.keyboard import Command, Keyboard

F12 = b"\x1b[24~"


def test_keys_around_a_command_go_to_the_program():
    assert Keyboard().feed(b"ls" + F12 + b" take \rpwd") == [b"ls", Command("take"), b"pwd"]


def test_f12_may_arrive_in_two_reads_but_escape_does_not_wait():
    keyboard = Keyboard()
    assert keyboard.feed(b"\x1b") == [b"\x1b"]
    assert keyboard.feed(F12[:3]) == []
    assert keyboard.feed(F12[3:] + b"stop\r") == [Command("stop")]


@pytest.mark.parametrize("key", [b"\x03", b"\x1b", F12, b"\x7f\x7f"])
def test_the_command_line_can_be_cancelled(key):
    assert Keyboard().feed(F12 + b"x" + key) == [Command("")]


def test_backspace_erases_a_whole_character_and_arrows_are_ignored():
    assert Keyboard().feed(F12 + "a你\x7f\x1b[Ab\r".encode()) == [Command("ab")]
