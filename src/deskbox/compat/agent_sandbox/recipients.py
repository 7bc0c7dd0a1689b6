"""Recipients as Agent Sandbox's clients write them."""

import re

from ...accounts.recipients import is_phone_number
from ...base.settings import Settings


def recipient(typed: str, settings: Settings) -> str:
    """Its clients leave the + off an international number. Not for sending an SMS, where such a one is national."""
    is_bare = re.fullmatch(r"[1-9][\d -]+", typed.strip()) and is_phone_number(typed)
    return f"+{typed.strip()}" if is_bare and not settings.phone_region else typed
