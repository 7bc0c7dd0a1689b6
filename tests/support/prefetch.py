"""Fills the cache of root file systems and programs that the slow tiers use. It needs root.

A test fetches what it lacks, so this is optional. But there the fetch counts against the test's timeout, and every
worker that needs the same thing, or conda's lock, waits for it.
"""

from concurrent.futures import ThreadPoolExecutor

from . import apparmor, conda, desktops, engines, real_agents, roots, services
from .kubernetes import cluster


def build_roots():
    for packages in ((), ("python3",), desktops.PACKAGES, services.PACKAGES):
        roots.debian(*packages)
    apparmor.packages()


def install_programs():
    cluster.installed()
    engines.current_docker()
    real_agents.installed()
    for name in ("traefik", "docker-compose", "code-server"):
        conda.program(name)


if __name__ == "__main__":
    with ThreadPoolExecutor() as threads:
        for job in [threads.submit(build_roots), threads.submit(install_programs)]:
            job.result()
