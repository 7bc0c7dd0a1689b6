"""The routers that are slow to import, and that many servers never need: accounts and OAuth."""

from fastapi import APIRouter

from ..api.oauth.routes import router as oauth_router
from ..api.rest.accounts import android, messaging, whatsapp
from ..compat.agent_sandbox.outlook.routes import router as outlook_router
from ..compat.agent_sandbox.web_chats.routes import router as web_chats_router
from ..compat.agent_sandbox.whatsapp.routes import router as whatsapp_sidecar_router
from ..compat.openmessage.routes import router as openmessage_router


def build() -> list[APIRouter]:
    return [
        messaging.router,
        outlook_router,
        web_chats_router,
        whatsapp.router,
        whatsapp_sidecar_router,
        openmessage_router,
        android.router,
        oauth_router,
    ]
