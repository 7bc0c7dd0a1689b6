"""Edits and uploads beside other writers, and boxes that end in the middle of one."""

import contextlib
import itertools
import os
import socket
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from ..support.beds import eventually
from ..support.files import files_being_written
from ..support.server import ok, refused

# Some edits make the file longer, and some shorter.
EDITS = {f"old {number:03}\n": f"{'new' * (number % 3)} {number:03}\n" for number in range(30)}
BEFORE, AFTER = "".join(EDITS), "".join(EDITS.values())


@pytest.fixture
def file(server):
    (server.workspace / "file").write_text(BEFORE)
    return server.workspace / "file"


def sharing(server):
    return server.create(mounts=[{"source": str(server.workspace), "target": "/w"}], workspace="/w")


def edit(box, old):
    return box.post("/files/edit", path="file", old_text=old, new_text=EDITS[old])


@contextlib.contextmanager
def repeating(action):
    """Calls `action` with line after line in a thread, and yields the list of those that it has finished."""
    lines, done = [], threading.Event()

    def repeat():
        for number in range(1000):
            action(line := f"line {number}\n")
            lines.append(line)
            if done.wait(0.002):
                return

    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(repeat)
        try:
            eventually(lambda: lines)
            yield lines
        finally:
            done.set()
        work.result()


def test_two_boxes_edit_one_file_at_once(server, file):
    boxes = itertools.cycle([sharing(server), sharing(server)])
    with ThreadPoolExecutor(4) as pool:
        list(map(ok, pool.map(edit, boxes, EDITS)))
    assert (file.read_text(), os.listdir(file.parent)) == (AFTER, ["file"])


def test_edits_keep_the_lines_that_the_machine_appends_meanwhile(server, file):
    def append(line):
        with file.open("a") as log:
            log.write(line)

    box = sharing(server)
    with repeating(append) as lines:
        for old in EDITS:
            ok(edit(box, old))
    assert (file.read_text(), os.listdir(file.parent)) == (AFTER + "".join(lines), ["file"])


def test_an_edit_never_undoes_a_save_by_rename(server, file):
    def save(line):
        assert not saved or file.read_text().endswith(saved[-1])
        saved.append(line)
        file.with_name("draft").write_text(BEFORE + line)
        file.with_name("draft").rename(file)

    box, saved = sharing(server), []
    with repeating(save):
        for old in itertools.islice(EDITS, 10):
            assert edit(box, old).status_code in (200, 409)


def test_a_file_that_a_program_keeps_open_for_writing_is_not_edited_under_it(server, file):
    box, old = sharing(server), next(iter(EDITS))
    with file.open("a") as log:
        assert "open for writing" in refused(edit(box, old), 409, "file_changed")
        log.write("later\n")
    with file.open():  # a reader is no obstacle
        ok(edit(box, old))
    assert file.read_text() == BEFORE.replace(old, EDITS[old]) + "later\n"


def test_a_file_at_rest_is_replaced_in_one_step_and_a_watch_sees_one_write(server, file):
    box, inode = sharing(server), file.stat().st_ino
    os.utime(file, (0, 0))
    with box.server.owner.stream("GET", f"{box.path}/files/watch?path=.") as watch:
        events = watch.iter_lines()
        next(events)
        ok(edit(box, next(iter(EDITS))))
        assert file.stat().st_ino != inode
        (file.parent / "end").mkdir()
        seen = list(itertools.takewhile(lambda line: '"end"' not in line, events))
    assert seen == ['{"type":"write","path":"file","entry":null}']


@pytest.mark.parametrize("route", ["upload?path=file", "upload?path=new", "archive?path=."])
def test_a_box_that_is_killed_during_an_upload_leaves_nothing(server, file, route):
    box = sharing(server)
    head = f"Host: localhost\r\nAuthorization: Bearer {server.owner_token}\r\nContent-Length: {1 << 30}"
    with socket.create_connection(("127.0.0.1", server.owner.base_url.port)) as connection:
        connection.sendall(f"PUT {box.path}/files/{route} HTTP/1.1\r\n{head}\r\n\r\n".encode())
        connection.sendall(start_of_tar() + bytes(1 << 20))
        eventually(lambda: files_being_written(box, "/w"))
        for process in reversed(psutil.Process(box.outer_pid).children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        eventually(lambda: box.state == "stopped")
    assert (os.listdir(file.parent), file.read_text()) == (["file"], BEFORE)


def start_of_tar():
    member = tarfile.TarInfo("file")
    member.size = 1 << 29
    return member.tobuf()
