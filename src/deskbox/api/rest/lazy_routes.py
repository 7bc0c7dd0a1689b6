"""The routes that many servers are never asked for, and that are slow to load: accounts and OAuth."""

from ..apps import android_routes, gmessages_routes, outlook_routes, web_chats_routes, whatsapp_routes
from ..apps import routes as account_routes
from ..oauth import routes as oauth

ROUTERS = (
    *(account_routes.router, outlook_routes.router, web_chats_routes.router),
    *(whatsapp_routes.router, gmessages_routes.router, android_routes.router),
    oauth.router,
)
