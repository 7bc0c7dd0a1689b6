"""Web apps that are driven by their tables of markers."""

from ....abilities.browser.worker.window import Window
from ....abilities.browser.worker.wire import Fields
from ...google_messages.web_site import GoogleMessages
from ...outlook.site import Outlook
from ...whatsapp.web_site import WhatsApp
from .site import Site

_SITES: dict[str, type[Site]] = {"outlook": Outlook, "whatsapp-web": WhatsApp, "google-messages-web": GoogleMessages}


async def run(window: Window, call: Fields) -> Fields:
    return await _SITES[call["app"]](window, call).run()
