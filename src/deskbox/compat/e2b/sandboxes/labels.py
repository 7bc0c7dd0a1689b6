"""The labels that make a box a sandbox. Its other labels are its metadata."""

from ....box.box import Box

PREFIX = "deskbox.e2b."
TEMPLATE = PREFIX + "template"
"""As its maker spelt it."""
TRAFFIC = PREFIX + "traffic"
"""Who may reach its ports: PRIVATE, or the signed word of whoever opened them to all. Without it, this machine."""
PRIVATE = "private"
REQUEST = PREFIX + "request"
"""A digest of what was asked for, if that came with an Idempotency-Key."""


def is_sandbox(box: Box) -> bool:
    return TEMPLATE in box.record.spec.labels


def metadata_of(box: Box) -> dict[str, str]:
    return {key: value for key, value in box.record.spec.labels.items() if not key.startswith(PREFIX)}
