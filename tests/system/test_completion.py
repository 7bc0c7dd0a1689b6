"""Completion in real shells, which load it from where scripts/install puts it."""

import shlex

import pytest

from ..support.beds import eventually, need_programs
from ..support.cli import stdout_of
from ..support.terminals import Window

SHELLS = {
    "bash": ("bash-completion/completions/deskbox", "bash --norc", ". /usr/share/bash-completion/bash_completion"),
    "zsh": ("zsh/site-functions/_deskbox", "zsh -f", "fpath+=($XDG_DATA_HOME/zsh/*); autoload compinit; compinit -uD"),
    "fish": ("fish/vendor_completions.d/deskbox.fish", "fish", "set fish_autosuggestion_enabled 0"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_flags_boxes_and_files(server, tmp_path, shell):
    need_programs(shell, "tmux")
    place, start, set_up = SHELLS[shell]
    (script := tmp_path / place).parent.mkdir(parents=True)
    script.write_text(stdout_of(server.cli("completion", shell)))
    (program := tmp_path / "bin/deskbox").parent.mkdir()
    program.write_text(f'#!/bin/sh\nexec {shlex.join(server.program)} "$@"\n')
    program.chmod(0o755)
    (tmp_path / "odd $(name)").write_text("fig")
    box = server.create(name="completed")
    window = Window(server, f"completion-{shell}")
    try:
        window.enter(f"cd {tmp_path}; HOME=$PWD XDG_DATA_HOME=$PWD PATH=$PWD/bin:$PATH exec {start}")
        window.enter(f"{set_up}; echo re''ady")
        window.shows("ready")
        window.press("deskbox cp od", "Tab")
        window.shows("name")
        window.press("compl", "Tab")
        window.shows("completed:")
        window.enter("copy; echo cop''ied")
        window.shows("copied")
        assert box.output("cat copy") == "fig"
        for typed, completed in ("deskbox pau", "pause"), ("--js", "--json"), ("compl", "--json completed"):
            window.press("--", typed, "Tab")
            window.shows(completed)
        window.press("Enter")
        eventually(lambda: box.state == "paused")
    finally:
        window.close()
