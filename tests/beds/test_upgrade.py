"""A container that an earlier release left running is taken over."""

import pytest

from ..support import old_release, runtimes

pytestmark = pytest.mark.xdist_group("docker")


def test_a_container_that_an_old_release_left_running_is_taken_over(new_server, request):
    server = new_server("--keep-boxes", env=runtimes.environment("docker", request))
    old_release.check_takeover(server, "wget -qO-", prepare=runtimes.load_images)
