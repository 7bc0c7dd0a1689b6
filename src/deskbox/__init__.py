"""Deskbox: a computer for every AI agent, on hardware you own.

with deskbox.Box() as box:
    print(box.run("uname -a").stdout)
"""

from .base.errors import DeskboxError as DeskboxError
from .base.version import __version__ as __version__

# The command line and every box's guest import this package, so the SDK loads on first use, and `typing` not at all.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from .client.sdk import *  # noqa: F403
else:

    def _sdk():
        names = vars(__import__("deskbox.client.sdk", fromlist=["models"]))
        return {name: value for name, value in names.items() if not name.startswith("_")}

    def __getattr__(name):
        if name == "__all__":
            return ["DeskboxError", "__version__", *_sdk()]
        # `from deskbox import base` calls this before it looks for a submodule, and must not load the SDK.
        if (name[:1].isupper() or name == "models") and name in (names := _sdk()):
            return names[name]
        raise AttributeError(f"module 'deskbox' has no attribute {name!r}")

    def __dir__():
        return [*globals(), *_sdk()]
