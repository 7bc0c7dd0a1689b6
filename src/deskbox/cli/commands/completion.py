"""`completion`."""

from argparse import Namespace

from ..arguments import CommandSet, argument

commands = CommandSet()


@commands.command("completion", argument("shell", choices=("bash", "zsh", "fish")), json=False)
def print_script(args: Namespace) -> None:
    from argcomplete.shell_integration import shellcode

    # The script holds no command or flag. It asks `deskbox` each time, and so outlasts upgrades.
    print(shellcode(["deskbox"], use_defaults=False, shell=args.shell))
