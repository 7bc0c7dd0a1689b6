"""What the option `containers` changes in the plan of a box.

The box's root gets every capability in the box's user namespace, and that namespace owns the box's network. An engine
then runs as it does on a machine: its bridges and published ports are in the box's own network. No guarantee rested
on either, since the network has no way out but the egress worker, and the kernel locks the mounts that a box is given.
"""

from pathlib import PurePath

from ...base.errors import DeskboxError
from ...guest.shared.locations import ENGINE_STORE, WHOLE_PROC
from ..box_config import BoxConfig
from . import seccomp
from .cgroups import Cgroup
from .launcher.jobs import Message
from .launcher.nesting import STORE_FOLDER
from .mounts import Step


def allow(request: Message, box: BoxConfig, cgroup: Cgroup) -> None:
    """Changes the launcher's request to start a box."""
    rules = {"forbid_set_id": any(mount.writes_through for mount in box.mounts), "nesting": True}
    request["containers"] = True
    request["seccomp"] = seccomp.program(**rules).hex()
    request["set_id"] = seccomp.set_id_filter(**rules) | {"cgroups": cgroup.worker_join_files}
    _add_store(request["mounts"], f"{request['layer']}/{STORE_FOLDER}")
    arguments = request["arguments"]
    # The kernel mounts a new /proc only where one is wholly visible, and parts of the box's own may be covered.
    at = arguments.index("--chdir")
    arguments[at:at] = ["--cap-add", "ALL", "--proc", WHOLE_PROC]


def _add_store(steps: list[Step], folder: str) -> None:
    """Mounts the engine's store before anything at or in it, so that a volume can take its place."""
    within = [step for step in steps if PurePath(step["target"]).is_relative_to(ENGINE_STORE)]
    if any(step["target"] == ENGINE_STORE and step["kind"] != "volume" for step in within):
        message = f"A box with containers keeps its own {ENGINE_STORE}. Mount a volume there, or the folder elsewhere."
        raise DeskboxError("invalid_request", message)
    position = steps.index(within[0]) if within else len(steps)
    steps.insert(position, {"kind": "store", "source": folder, "target": ENGINE_STORE})
