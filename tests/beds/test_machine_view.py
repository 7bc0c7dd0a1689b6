"""What a box that has an image sees of the machine, on each runtime that has images."""

import os
import re

from ..support.beds import need
from ..support.server import Box, ok


def test_a_box_counts_its_own_cpus(image_server):
    need(len(os.sched_getaffinity(0)) > 1, "two CPUs")
    assert image_server.create(limits={"cpus": 0.9}).output("nproc") == "1"
    assert image_server.create().output("nproc") == str(len(os.sched_getaffinity(0)))


def test_the_machine_id_lasts_is_no_change_and_is_not_a_forks(image_server):
    box = image_server.create()
    machine_id = box.output("cat /etc/machine-id")
    assert re.fullmatch("[0-9a-f]{32}", machine_id)
    assert ok(box.get("/diff"))["changes"] == []
    (fork,) = ok(box.post("/fork"))["boxes"]
    assert Box(image_server, fork).output("cat /etc/machine-id") != machine_id
    ok(box.post("/stop"))
    ok(box.post("/start"))
    assert box.output("cat /etc/machine-id") == machine_id


def test_sort_spills_to_disk_before_it_runs_out_of_memory(image_server):
    box = image_server.create(image="debian:test", limits={"memory_mb": 64})
    assert box.output("seq 1500000 > /tmp/lines && sort /tmp/lines > /tmp/sorted && tail -n 1 /tmp/sorted") == "999999"
