"""The labels that make a box a sandbox. Its other labels are its metadata."""

from ....box.box import Box

PREFIX = "deskbox.e2b."
TEMPLATE = PREFIX + "template"
"""The template's name, as the sandbox's creator wrote it."""
TRAFFIC = PREFIX + "traffic"
"""Who may reach the ports: PRIVATE, or a key signed for whoever made them public. Without it, only the host."""
PRIVATE = "private"
REQUEST = PREFIX + "request"
"""A digest of the create request, if that had an Idempotency-Key."""


def is_sandbox(box: Box) -> bool:
    return TEMPLATE in box.record.spec.labels


def metadata_of(box: Box) -> dict[str, str]:
    return {key: value for key, value in box.record.spec.labels.items() if not key.startswith(PREFIX)}
