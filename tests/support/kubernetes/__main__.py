"""Starts a cluster for test runs to share, and keeps it until interrupted."""

import signal

from .cluster import KEPT, started

ENDINGS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}

with started() as cluster:
    signal.pthread_sigmask(signal.SIG_BLOCK, ENDINGS)
    KEPT.unlink(missing_ok=True)
    KEPT.symlink_to(cluster.folder)
    print(f"Tests use this cluster until you end it.\nexport KUBECONFIG={cluster.kubeconfig}", flush=True)
    print(f"export PATH={cluster.programs}:$PATH", flush=True)
    signal.sigwait(ENDINGS)
    KEPT.unlink()
