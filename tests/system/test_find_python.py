"""scripts/find-python, among stand-ins that report other versions."""

import shutil
import subprocess
import sys

from ..support.builds import CHECKOUT


def test_a_python_without_wheels_is_passed_over_or_the_one_to_install_is_named(tmp_path):
    def add_python(name, version):
        program = f"import sys; sys.version_info = {version}; exec(sys.argv[2])"
        (tmp_path / name).write_text(f'#!/bin/sh\nexec {sys.executable} -c "{program}" "$@"')
        (tmp_path / name).chmod(0o755)

    def find():
        argv = [CHECKOUT / "scripts/find-python"]
        return subprocess.run(argv, env={"PATH": str(tmp_path)}, capture_output=True, text=True)

    (tmp_path / "dirname").symlink_to(shutil.which("dirname"))
    (tmp_path / "uname").write_text("#!/bin/sh\necho Darwin")
    (tmp_path / "uname").chmod(0o755)
    add_python("python3", (3, 15, 0))
    assert (find().returncode, "brew install python@3.14" in find().stderr) == (1, True)
    add_python("python3.13", (3, 13, 2))
    assert find().stdout == "python3.13\n"
