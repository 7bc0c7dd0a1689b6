"""The routers that are slow to import, and that many servers never need: accounts and OAuth."""

from fastapi import APIRouter

from ..api.oauth import routes as oauth
from ..api.rest.accounts import android, messaging, whatsapp
from ..compat.agent_sandbox import outlook, web_chats
from ..compat.agent_sandbox import whatsapp as whatsapp_sidecar
from ..compat.openmessage import routes as openmessage


def build() -> list[APIRouter]:
    features = messaging, outlook, web_chats, whatsapp, whatsapp_sidecar, openmessage, android, oauth
    return [feature.router for feature in features]
