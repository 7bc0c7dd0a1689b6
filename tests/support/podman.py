"""Podman's Docker-compatible service, as a bed."""

import contextlib
import os
import signal

from deskbox.runtimes.namespaces.cgroups import own_cgroups

from .beds import eventually
from .engines import Engine


class Podman(Engine):
    def stop(self):
        """Stops Podman and everything in its cgroup, since its monitors would linger for minutes."""

        def end_the_rest():
            own = own_cgroups()
            group = (own.get("pids") or own[""]) / self._group
            pids = [int(pid) for members in group.rglob("cgroup.procs") for pid in members.read_text().split()]
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not pids

        super().stop()
        eventually(end_the_rest)

    def _daemon_command(self):
        # runc, as crun refuses a machine with both kinds of cgroup.
        (self.folder / "containers.conf").write_text(
            f'[containers]\ndefault_ulimits = []\n[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\n'
            f'events_logger = "file"\ntmp_dir = "{self.folder}/tmp"\n'
        )
        # Podman has no setting for the parent cgroup, so the root that it sees is made to be ours.
        steps = [f"mkdir -p {self.folder}/held"]
        for own, name in {folder: name for name, folder in own_cgroups().items()}.items():
            group, top = own / self._group, next(folder for folder in (own, *own.parents) if folder.is_mount())
            group.mkdir(exist_ok=True)
            for setting in ("cpuset.cpus", "cpuset.mems") if name == "cpuset" else ():
                (group / setting).write_text((own / setting).read_text())
            steps.append(f"echo $$ > {group}/cgroup.procs")
            steps.append(
                f"mount --bind {group} {self.folder}/held && umount {top} && mount --move {self.folder}/held {top}"
            )
        remount = " && ".join(steps)
        return [
            *(
                "sh",
                "-c",
                f'{remount} && exec unshare --cgroup "$@"',
                "sh",
                "env",
                f"CONTAINERS_CONF={self.folder}/containers.conf",
            ),
            *("podman", f"--root={self.folder}/data", f"--runroot={self.folder}/run", "system", "service", "--time=0"),
            self.host,
        ]
