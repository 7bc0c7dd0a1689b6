"""Helpers that call the file routes."""

from .server import ok


def edited(box, content, old, new, **options):
    """Uploads `content`, replaces `old` with `new` through the edit route, and returns the resulting bytes."""
    box.upload("file", content)
    ok(box.post("/files/edit", path="file", old_text=old, new_text=new, **options))
    return box.download("file")
