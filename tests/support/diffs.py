"""Changes made of plain values, and the pages that list them."""

import dataclasses
import hashlib
import stat

from deskbox.projects.changes import FileChange, FileVersion
from deskbox.snapshots.diff import Diff
from deskbox.snapshots.listing import Page, Query, Section

FILE = stat.S_IFREG | 0o644
FOLDER = FileVersion(mode=stat.S_IFDIR | 0o755)


def file(data, mode=FILE):
    data = data.encode() if isinstance(data, str) else data
    return FileVersion(mode=mode, size=len(data), digest=hashlib.sha256(data).hexdigest(), read=lambda: data)


def added(path, new="x\n", **fields):
    return FileChange(path=path, old=None, new=new if isinstance(new, FileVersion) else file(new), **fields)


def deleted(path, old="x\n"):
    return FileChange(path=path, old=file(old), new=None)


def page_of(entries, **query):
    page = Page(dataclasses.replace(Query(with_patch=True, relative_to="/project"), **query))
    page.fill(Section(0, "/workspace", "/project"), entries)
    return Diff(**page.fields(), left_out=[])


def pages_of(entries, **query):
    pages = [page_of(entries, **query)]
    while pages[-1].cursor:
        pages.append(page_of(entries, **query, cursor=pages[-1].cursor))
    return pages
