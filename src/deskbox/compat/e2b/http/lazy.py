"""Parts of the E2B API that are loaded at their first request, as most servers never get one."""

from starlette.types import ASGIApp, Receive, Scope, Send

from ....base.lazy import load


def lazily(module: str, *arguments: object) -> ASGIApp:
    """The application that the module's `build` makes of the arguments."""
    built: list[ASGIApp] = []

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if not built:
            loaded = await load(module, __package__)
            if not built:  # another request may have got there meanwhile
                built.append(loaded.build(*arguments))
        await built[0](scope, receive, send)

    return app
