"""Short forms of the file routes."""

from .server import ok


def edited(box, content, old, new, **options):
    box.upload("file", content)
    ok(box.post("/files/edit", path="file", old_text=old, new_text=new, **options))
    return box.download("file")
