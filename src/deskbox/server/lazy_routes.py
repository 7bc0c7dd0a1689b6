"""The routers that are slow to import, and that many servers never need: accounts and OAuth."""

from fastapi import APIRouter

from ..api.oauth.routes import router as oauth_router
from ..api.rest.accounts import android, messaging, whatsapp
from ..compat.agent_sandbox import outlook, web_chats
from ..compat.agent_sandbox import whatsapp as whatsapp_sidecar
from ..compat.openmessage.routes import router as openmessage_router


def build() -> list[APIRouter]:
    return [
        messaging.router,
        outlook.router,
        web_chats.router,
        whatsapp.router,
        whatsapp_sidecar.router,
        openmessage_router,
        android.router,
        oauth_router,
    ]
