"""Starts a cluster for test runs to share, and keeps it until interrupted."""

import signal

from .cluster import SHARED_CLUSTER_LINK, started

STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}

with started() as cluster:
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    SHARED_CLUSTER_LINK.unlink(missing_ok=True)
    SHARED_CLUSTER_LINK.symlink_to(cluster.folder)
    print(f"Tests use this cluster until you end it.\nexport KUBECONFIG={cluster.kubeconfig}", flush=True)
    print(f"export PATH={cluster.programs}:$PATH", flush=True)
    signal.sigwait(STOP_SIGNALS)
    SHARED_CLUSTER_LINK.unlink()
