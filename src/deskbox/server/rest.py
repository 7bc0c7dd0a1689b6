"""The REST application, with every router in its order of precedence."""

from collections.abc import Callable

from ..accounts.accounts import Accounts
from ..api.dashboard import overview, pages, sessions
from ..api.rest import (
    boxes,
    code,
    control,
    desktop,
    files,
    images,
    network,
    ports,
    secrets,
    server,
    shell,
    snapshots,
    templates,
    timeline,
    tokens,
)
from ..api.rest.browser import cdp, live_view
from ..api.rest.browser import routes as browser
from ..api.rest.terminal import attach, recordings
from ..api.rest.terminal import routes as terminal
from ..api.routing.application import RestApp
from ..base.lazy import Lazy
from ..compat.smyth.container import Container, buffer_of, is_container
from ..compat.smyth.routes import build_router
from ..manager.manager import BoxManager

# FastAPI tries routes in order, so the most used come first.
_PER_BOX_ROUTERS = (
    browser.per_box,
    shell.per_box,
    files.per_box,
    code.per_box,
    terminal.per_box,
    attach.per_box,
    live_view.per_box,
    cdp.per_box,
    desktop.per_box,
    ports.per_box,
    control.per_box,
    snapshots.per_box,
    network.per_box,
    timeline.per_box,
    boxes.per_box,
    server.per_box,
)


def build_rest_app(
    manager: BoxManager, accounts: Accounts, container: Container, shut_down: Callable[[], None]
) -> RestApp:
    app = RestApp(Lazy(".lazy_routes", __package__))
    app.state.boxes = manager
    app.state.accounts = accounts
    app.state.shut_down = shut_down
    app.state.attach_hooks = attach.AttachHooks(is_disposable=is_container, read_agent_buffer=buffer_of)
    app.include_router(boxes.router)
    for router in _PER_BOX_ROUTERS:
        app.include_box_router(router)
    for router in (
        boxes.leases,
        images.router,
        templates.router,
        build_router(container),
        desktop.router,
        recordings.router,
        tokens.router,
        ports.router,
        snapshots.router,
        secrets.router,
        timeline.router,
        pages.router,
        sessions.router,
        overview.router,
        server.router,
        cdp.per_box,  # also at the root, where DevTools clients look for it
    ):
        app.include_router(router)
    return app
