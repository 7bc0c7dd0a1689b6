"""OpenSSH's programs, set up with the configuration that `deskbox ssh --config` prints and no other."""

import subprocess

from .beds import DEADLINE
from .cli import stdout_of


class OpenSsh:
    def __init__(self, server, box_name, folder, env=None):
        self.host, self.folder, self.config = f"{box_name}.deskbox", folder, folder / "ssh_config"
        self.env = server.env | (env or {})
        self.config.write_text(stdout_of(server.cli("ssh", "--config", env=env)))

    def argv(self, program, *args):
        options = ["-e", f"ssh -F {self.config}"] if program == "rsync" else ["-F", self.config]
        return [program, *map(str, options), *map(str, args)]

    def run(self, program, *args, input=b""):  # noqa: A002
        argv = self.argv(program, *args)
        return subprocess.run(argv, env=self.env, cwd=self.folder, input=input, capture_output=True, timeout=DEADLINE)

    def output(self, program, *args, input=b""):  # noqa: A002
        done = self.run(program, *args, input=input)
        assert (done.returncode, done.stderr) == (0, b"")
        return done.stdout

    def start(self, *args, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(self.argv("ssh", *args), env=self.env, cwd=self.folder, **(pipes | options))
