"""A small emulated machine with Debian's kernel, systemd and nothing but cgroups v2. It has no network device.

It runs this machine's programs and this checkout, shared read-only, on a scratch disk with an /etc of its own.
"""

import compileall
import json
import lzma
import os
import platform
import re
import select
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .beds import need, need_programs

CHECKOUT = Path(__file__).resolve().parents[2]
USER_ID = 1000
USER_MANAGER = "/sys/fs/cgroup/system.slice/user-manager.service"
DEADLINE = 480

_KERNEL = CHECKOUT / ".cache/vm-kernel"
_HOST = "/host"
_SYSTEMD = "/lib/systemd/systemd"
_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
_MODULES = ("virtio_pci", "virtio_blk", "virtio_console", "9pnet_virtio", "9p", "crc32c_generic", "ext4", "overlay")

_INIT = """#!/busybox sh
set -e
/busybox mkdir -p /bin /dev /proc /machine /new
/busybox --install -s /bin
mount -t proc proc /proc
mount -t devtmpfs dev /dev
for module in /modules/*; do insmod $module; done
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 machine /machine
mount -t ext4 -o nobarrier /dev/vda /new
mkswap /dev/vdb
swapon /dev/vdb
cd /new
cp -a /etc .
mkdir -p dev proc sys run root home/user var/tmp tmp
chmod 1777 tmp var/tmp
chown {user}:{user} home/user
for path in bin sbin lib lib64 etc/alternatives etc/ld.so.cache etc/os-release; do cp -a /machine/$path $path; done
for path in {shared}; do mkdir -p ".$path"; mount -o bind "/machine$path" ".$path"; done
mkdir .{host}
mount -o bind /machine .{host}
exec switch_root /new {systemd}
"""
_AGENT = """
import glob, http.client, json, socket, subprocess

def run(script):
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, errors="replace")
    return done.returncode, done.stdout, done.stderr

def request(path, method, target, body, headers):
    connection = http.client.HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        try:
            connection.sock.connect(path)
            connection.request(method, target, body.encode(), headers)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except (OSError, http.client.HTTPException) as error:
            return None, repr(error)

with open(glob.glob("/dev/vport*")[0], "r+b", buffering=0) as port:
    while line := port.readline():
        name, *arguments = json.loads(line)
        answer = json.dumps({"run": run, "request": request}[name](*arguments)).encode() + b"\\n"
        while answer:
            answer = answer[port.write(answer) :]
"""
_UNIT = "[Unit]\nDefaultDependencies=no\n"
# Neither systemd reads any units but these, so none of this machine's services starts.
_ETC = {
    "passwd": f"root:x:0:0::/root:/bin/sh\nuser:x:{USER_ID}:{USER_ID}::/home/user:/bin/sh\n",
    "group": f"root:x:0:\nuser:x:{USER_ID}:\n",
    "subuid": "user:100000:65536\n",
    "subgid": "user:100000:65536\n",
    "hosts": "127.0.0.1 localhost\n",
    "machine-id": f"{'1' * 32}\n",
    "agent.py": _AGENT,
    "user-units/default.target": _UNIT,
    "units/default.target": f"{_UNIT}Wants=agent.service user-manager.service\n",
    "units/agent.service": f"""{_UNIT}After=user-manager.service
FailureAction=poweroff-immediate
[Service]
ExecStart="{sys.executable}" -I -S /etc/agent.py
StandardOutput=tty
""",
    "units/user-manager.service": f"""{_UNIT}[Service]
Type=notify
User=user
Delegate=pids memory cpu
RuntimeDirectory=user/{USER_ID}
Environment=XDG_RUNTIME_DIR=/run/user/{USER_ID}
Environment=SYSTEMD_UNIT_PATH=/run/user/{USER_ID}/systemd/transient:/etc/user-units
Environment=SYSTEMD_GENERATOR_PATH=/none SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/none
ExecStart={_SYSTEMD} --user
StandardOutput=tty
""",
}
# With `norandmaps`, code that the emulator has translated for one process serves the next. Clearing and checking
# memory twice over hardens the kernel, and is slow to emulate.
_KERNEL_ARGUMENTS = (
    "init_on_alloc=0 hardened_usercopy=off randomize_kstack_offset=off "
    "console=ttyS0 quiet panic=-1 mitigations=off norandmaps cryptomgr.notests cgroup_no_v1=all "
    "systemd.log_target=console SYSTEMD_UNIT_PATH=/run/systemd/transient:/etc/units SYSTEMD_GENERATOR_PATH=/none"
)


class Machine:
    def __init__(self, folder: Path):
        need(platform.machine() == "x86_64", "an x86-64 machine, whose programs the emulated one can run")
        need_programs("qemu-system-x86_64", "busybox", "mkfs.ext4", "systemd-run", "setpriv", "bwrap", "newuidmap")
        need(subprocess.run(["ldd", _program("busybox")], capture_output=True).returncode, "a static busybox")
        if not _KERNEL.exists():
            _fetch_kernel()
        compileall.compile_dir(CHECKOUT / "src", quiet=1)  # it cannot keep bytecode, and would compile at each start
        self._console = folder / "console.log"
        self._disks = [folder / "disk", folder / "swap"]
        for disk in self._disks:
            disk.touch()
            os.truncate(disk, 4 << 30)
        _output_of(_program("mkfs.ext4"), "-q", "-O", "^has_journal", self._disks[0])
        argv = [
            *(_program("qemu-system-x86_64"), "-accel", "tcg", "-m", "1536", "-smp", "1", "-no-reboot"),
            *("-nodefaults", "-nic", "none", "-display", "none", "-serial", f"file:{self._console}"),
            *("-kernel", _KERNEL / "vmlinuz", "-initrd", _initramfs(folder), "-append", _KERNEL_ARGUMENTS),
            *("-device", "virtio-serial", "-chardev", "stdio,id=agent", "-device", "virtserialport,chardev=agent"),
            *("-virtfs", "local,path=/,mount_tag=machine,security_model=none,readonly=on,multidevs=remap"),
            *(word for disk in self._disks for word in ("-drive", f"file={disk},format=raw,if=virtio,cache=unsafe")),
        ]
        self._qemu = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def run(self, script):
        """Runs a script as root. The first call waits for the boot."""
        return subprocess.CompletedProcess(script, *self._ask("run", script))

    def request(self, socket, method, target, body, headers):
        """An HTTP request to a Unix socket, as a status and a text. Starting curl for each is slow here."""
        status, text = self._ask("request", socket, method, target, body, headers)
        assert status, f"{method} {target}: {text}"
        return status, text

    def _ask(self, *call):
        self._qemu.stdin.write(json.dumps(call).encode() + b"\n")
        self._qemu.stdin.flush()
        if not (select.select([self._qemu.stdout], [], [], DEADLINE)[0] and (line := self._qemu.stdout.readline())):
            self._qemu.kill()  # or a late answer would be taken for the next call's
            raise AssertionError(f"no answer to {call!r}:\n{self._console.read_text(errors='replace')}")
        return json.loads(line)

    def output(self, script):
        done = self.run(script)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def copy_in(self, source, target):
        """Copies one of this machine's files or folders."""
        self.output(f"cp -a {shlex.quote(f'{_HOST}{source}')} {shlex.quote(target)}")

    def close(self):
        self._qemu.kill()
        self._qemu.communicate()
        for disk in self._disks:
            disk.unlink()


def _program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:{_PATH}")


def _output_of(*argv, **options):
    return subprocess.run(argv, stdout=subprocess.PIPE, check=True, **options).stdout


def _fetch_kernel():
    """Keeps the kernel and the modules that we need, numbered in the order to load them in. Installs nothing."""
    need_programs("apt-cache", "apt-get", "dpkg-deb")
    depends = subprocess.run(["apt-cache", "depends", "linux-image-amd64"], capture_output=True, text=True).stdout
    package = re.search(r"linux-image-\d\S+", depends)
    need(package, "Debian's package lists, to download a kernel (run `apt-get update`)")
    _KERNEL.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=_KERNEL.parent) as name:
        scratch = Path(name)
        download = subprocess.run(["apt-get", "download", package[0]], cwd=scratch, capture_output=True, text=True)
        need(download.returncode == 0, f"Debian's {package[0]} ({download.stderr.strip()})")
        _output_of("dpkg-deb", "-x", *scratch.glob("*.deb"), scratch / "all")
        files = {path.name.partition(".")[0].replace("-", "_"): path for path in scratch.rglob("*.ko*")}
        modules = {}

        def add(module):
            if module in files and module not in modules:  # one without a file is built in
                code = files[module].read_bytes()
                code = lzma.decompress(code) if files[module].suffix == ".xz" else code
                for needed in re.search(rb"\0depends=([^\0]*)", code)[1].decode().split(","):
                    add(needed.replace("-", "_"))
                modules[module] = code

        for module in _MODULES:
            add(module)
        kept = scratch / "kept"
        (kept / "modules").mkdir(parents=True)
        for number, (module, code) in enumerate(modules.items()):
            (kept / f"modules/{number:02}-{module}.ko").write_bytes(code)
        shutil.copy(next(scratch.glob("all/boot/vmlinuz-*")), kept / "vmlinuz")
        kept.rename(_KERNEL)


def _initramfs(folder):
    tree = folder / "initramfs"
    shutil.copytree(_KERNEL / "modules", tree / "modules")
    shutil.copy(_program("busybox"), tree)
    # The folders above these are made anew, so an ordinary user reaches an interpreter that lies in root's home.
    shared = sorted({"/usr", sys.base_prefix, sys.prefix, str(CHECKOUT)})
    (tree / "init").write_text(_INIT.format(shared=shlex.join(shared), user=USER_ID, systemd=_SYSTEMD, host=_HOST))
    for name, text in _ETC.items():
        (tree / "etc" / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / "etc" / name).write_text(text)
    paths = sorted(tree.rglob("*"))
    for path in paths:
        path.chmod(0o644 if path.is_file() and path.parent != tree else 0o755)
    names = "\n".join(str(path.relative_to(tree)) for path in paths).encode()
    archive = folder / "initramfs.cpio"
    archive.write_bytes(_output_of(tree / "busybox", "cpio", "-o", "-H", "newc", "-R", "0:0", input=names, cwd=tree))
    return archive
