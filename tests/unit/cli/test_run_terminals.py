from deskbox.cli.run_terminals import choose


def terminal(name, *, viewers=(), running=True, started_at=0):
    return {"name": name, "viewers": list(viewers), "running": running, "started_at": started_at}


def test_an_agent_is_returned_to_with_the_same_arguments_or_none():
    name, is_running = choose([], "claude", ["--model", "opus"], "/p")
    assert not is_running
    terminals = [terminal(name, viewers=["ada"]), terminal("claude", running=False), terminal("claude-work")]
    assert choose(terminals, "claude", ["--model", "opus"], "/p") == (name, True)
    assert choose(terminals, "claude", [], "/p") == (name, True)
    assert choose(terminals, "claude", ["--resume"], "/p")[1] is False
    assert choose(terminals, "codex", [], "/p") == ("codex", False)


def test_a_second_window_gets_a_shell_of_its_own_unless_one_was_left():
    watched = [terminal("shell", viewers=["ada"])]
    assert choose(watched, None, [], "/p") == ("shell-2", False)
    assert choose([*watched, terminal("shell-2")], None, [], "/p") == ("shell-2", True)


def test_the_same_command_in_another_folder_is_another_run():
    name, _ = choose([], None, ["./ünusual name!" * 9], "/p")
    assert name.isascii()
    assert len(name) < 45
    assert choose([terminal(name)], None, ["./ünusual name!" * 9], "/p") == (name, True)
    assert choose([terminal(name)], None, ["./ünusual name!" * 9], "/p/docs")[1] is False
