"""Merging two changes to a text, line by line."""

import os
import tempfile
from pathlib import Path

from .command import Git, GitError

MAX_BYTES = 2 << 20
MAX_SECONDS = 5


def merge_texts(ours: bytes, base: bytes, theirs: bytes, scratch: Path) -> bytes | None:
    """Returns None if the changes overlap, if a version is binary, or without git."""
    texts = {"ours": ours, "base": base, "theirs": theirs}
    if any(b"\0" in text for text in texts.values()):
        return None
    try:
        with tempfile.TemporaryDirectory(prefix="merge-", dir=scratch) as folder:
            for name, text in texts.items():
                Path(folder, name).write_bytes(text)
            git = Git(folder, {"GIT_DIR": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"})
            return git.run("merge-file", "--stdout", "--quiet", *texts, timeout=MAX_SECONDS)
    except (GitError, OSError):  # git fails on a conflict too
        return None
