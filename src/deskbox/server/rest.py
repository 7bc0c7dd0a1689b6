"""The REST application, with every router in its order of precedence."""

from collections.abc import Callable

from ..accounts.accounts import Accounts
from ..api.dashboard import links, overview, pages
from ..api.rest import (
    agents,
    boxes,
    code,
    control,
    desktop,
    files,
    images,
    network,
    ports,
    projects,
    review,
    runs,
    secrets,
    server,
    shell,
    snapshots,
    ssh,
    templates,
    timeline,
    tokens,
    undo,
)
from ..api.rest.browser import cdp, live_view
from ..api.rest.browser import routes as browser
from ..api.rest.terminal import attach
from ..api.rest.terminal import routes as terminal
from ..api.routing.application import RestApp
from ..base.lazy import Lazy
from ..compat.smyth.container import Container, buffer_of, build_router, is_container
from ..manager.manager import BoxManager
from ..manager.projects.projects import Projects

# FastAPI tries routes in order, so the most used come first.
_ABILITIES = browser, shell, files, code, terminal, attach, live_view, cdp, desktop, ports, ssh
_BOX_MANAGEMENT = agents, control, snapshots, undo, runs, review, network, timeline, boxes, server
_SERVER_WIDE = agents, desktop, terminal, tokens, ports, snapshots, secrets, timeline
_DASHBOARD = pages, links, overview


def build_rest_app(
    manager: BoxManager, all_projects: Projects, accounts: Accounts, container: Container, shut_down: Callable[[], None]
) -> RestApp:
    app = RestApp(Lazy(".lazy_routes", __package__))
    app.state.boxes = manager
    app.state.projects = all_projects
    app.state.accounts = accounts
    app.state.shut_down = shut_down
    app.state.attach_hooks = attach.AttachHooks(is_disposable=is_container, read_agent_buffer=buffer_of)
    app.include_router(boxes.router)
    for feature in (*_ABILITIES, *_BOX_MANAGEMENT):
        app.include_box_router(feature.per_box)
    for router in (boxes.leases, images.router, templates.router, projects.router, build_router(container)):
        app.include_router(router)
    for feature in (*_SERVER_WIDE, *_DASHBOARD, server):
        app.include_router(feature.router)
    app.include_router(cdp.per_box)  # also at the root, where DevTools clients look for it
    return app
