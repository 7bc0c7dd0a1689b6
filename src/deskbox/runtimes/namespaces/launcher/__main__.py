"""The launcher's entry point.

Its arguments are the socket on which the server sends one for each job, and its AppArmor profile if it has one.
"""

import contextlib
import os
import signal
import socket
import sys
import traceback
from pathlib import Path
from typing import NoReturn

from ....base import workers
from ....base.state_file import StateFileError
from . import jobs, set_id


def unpack(request: jobs.Message, fds: list[int]) -> jobs.JobResult:
    """Runs the job `unpack`. It is imported late, so that starting a box does not fork the archive libraries."""
    from . import unpack_layer

    return unpack_layer.unpack(request, fds)


def trees(request: jobs.Message, fds: list[int]) -> jobs.JobResult:
    from .trees.jobs import work

    return work(request, fds)


_JOBS = {
    "make_user_namespace": jobs.make_user_namespace,
    "start": jobs.start,
    "probe_id_mapped_layers": jobs.probe_id_mapped_layers,
    "make_skeleton": jobs.make_skeleton,
    "swap_owners": jobs.swap_owners,
    "add_covers": jobs.add_covers,
    "listen": jobs.listen,
    "run": jobs.run,
    "unpack": unpack,
    "trees": trees,
}


def _do_job(channel: socket.socket) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        request, fds = workers.receive_message(channel)
        request["skeleton"] = fds.pop(0) if request.get("has_skeleton") else None
        try:
            response, fds = _JOBS[request["job"]](request, fds)
        except (OSError, RuntimeError, StateFileError) as error:
            with contextlib.suppress(OSError):  # the log's disk may be the one that is full
                print(f"{request['job']}: {error!r}", file=sys.stderr, flush=True)
            reason = getattr(error, "strerror", None) or str(error)
            if isinstance(error, StateFileError):
                reason = reason.removesuffix(".")  # the server ends the sentence
            response, fds = {"error": reason}, []
        workers.send_message(channel, response, fds)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def main() -> None:
    server = socket.socket(fileno=int(sys.argv[1]))
    server.set_inheritable(False)
    for profile in sys.argv[2:]:  # every job inherits this, so bubblewrap does not change to its own profile
        Path("/proc/self/attr/apparmor/exec").write_text(f"exec {profile}")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps finished jobs
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            _, (fd,) = workers.receive_message(server)
            # If the fork fails, closing the job's socket tells the server.
            with socket.socket(fileno=fd) as channel, contextlib.suppress(OSError):
                set_id.ensure_supervisor()
                if os.fork() == 0:
                    server.close()
                    _do_job(channel)


if __name__ == "__main__":
    main()
