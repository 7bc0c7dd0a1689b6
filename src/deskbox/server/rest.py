"""The REST application, with every router in its order of precedence."""

from collections.abc import Callable

from ..accounts.accounts import Accounts
from ..api.dashboard import overview, pages, sessions
from ..api.rest import (
    boxes,
    browser,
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
    terminal,
    timeline,
    tokens,
)
from ..api.rest.terminal.attach import AttachHooks
from ..api.routing.application import RestApp
from ..base.lazy import Lazy
from ..compat.smyth.container import Container, buffer_of, is_container
from ..compat.smyth.routes import build_router
from ..manager.manager import Boxes

# FastAPI tries routes in order, so the most used come first.
_PER_BOX_ROUTERS = (
    browser.routes.per_box,
    shell.per_box,
    files.per_box,
    code.per_box,
    terminal.routes.per_box,
    terminal.attach.per_box,
    browser.live_view.per_box,
    browser.cdp.per_box,
    desktop.per_box,
    ports.per_box,
    control.per_box,
    snapshots.per_box,
    network.per_box,
    timeline.per_box,
    boxes.per_box,
    server.per_box,
)


def build_rest_app(manager: Boxes, accounts: Accounts, container: Container, shut_down: Callable[[], None]) -> RestApp:
    app = RestApp(Lazy(".lazy_routes", __package__))
    app.state.boxes = manager
    app.state.accounts = accounts
    app.state.shut_down = shut_down
    app.state.attach_hooks = AttachHooks(is_disposable=is_container, read_agent_buffer=buffer_of)
    app.include_router(boxes.router)
    for router in _PER_BOX_ROUTERS:
        app.include_box_router(router)
    for router in (
        boxes.leases,
        images.router,
        templates.router,
        build_router(container),
        desktop.router,
        terminal.recordings.router,
        tokens.router,
        ports.router,
        snapshots.router,
        secrets.router,
        timeline.router,
        pages.router,
        sessions.router,
        overview.router,
        server.router,
        browser.cdp.per_box,  # also at the root, where DevTools clients look for it
    ):
        app.include_router(router)
    return app
