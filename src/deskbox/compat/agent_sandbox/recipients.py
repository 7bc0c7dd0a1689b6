"""Recipients as Agent Sandbox's clients write them."""

import re

from ...accounts.recipients import is_phone_number
from ...base.settings import Settings


def normalize_recipient(recipient: str, settings: Settings) -> str:
    """Adds the + that Agent Sandbox's clients leave off an international phone number.

    Do not use it for sending an SMS, where a number without + is national.
    """
    is_bare = re.fullmatch(r"[1-9][\d -]+", recipient.strip()) and is_phone_number(recipient)
    return f"+{recipient.strip()}" if is_bare and not settings.phone_region else recipient
