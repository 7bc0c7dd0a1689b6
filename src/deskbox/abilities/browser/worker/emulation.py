"""Giving a tab the viewport of a size or of a device."""

import difflib
import re

from ....base.errors import DeskboxError
from ....base.rpc import Fields
from ...text import clip
from .tab import Tab

_PLAIN: Fields = {"user_agent": "", "device_scale_factor": 1, "is_mobile": False, "has_touch": False}


async def set_viewport(tab: Tab, devices: dict[str, Fields], args: Fields) -> str:
    """Applies a `device`, a `width` and `height`, both, or with neither the window's own size. Returns what it did."""
    name = args["device"] and _find_device(args["device"], devices)
    device = devices[name] if name else _PLAIN
    size: Fields | None = (
        {"width": args["width"], "height": args["height"]} if args["width"] else device.get("viewport")
    )
    if size:
        metrics = {**size, "deviceScaleFactor": device["device_scale_factor"], "mobile": device["is_mobile"]}
        screen = {"screenWidth": size["width"], "screenHeight": size["height"]}
        await tab.session.send("Emulation.setDeviceMetricsOverride", metrics | screen)
    else:
        await tab.session.send("Emulation.clearDeviceMetricsOverride")
    await tab.session.send("Emulation.setTouchEmulationEnabled", {"enabled": device["has_touch"]})
    await tab.session.send("Emulation.setUserAgentOverride", {"userAgent": device["user_agent"]})
    tab.pixel_ratio = device["device_scale_factor"]
    if not size:
        return f"Tab {tab.id} has the window's viewport again."
    done = f"Tab {tab.id}'s viewport is {size['width']}x{size['height']}"
    return f"{done}, as {name}. Reload for the site to see its user agent." if name else f"{done}."


def _find_device(wanted: str, devices: dict[str, Fields]) -> str:
    names = {_simplified(name): name for name in devices}
    if name := names.get(_simplified(wanted)):
        return name
    close = [names[each] for each in difflib.get_close_matches(_simplified(wanted), names, n=5, cutoff=0.5)]
    examples = ", ".join(close or ["iPhone 15", "Pixel 7", "iPad Mini"])
    message = (
        f"There is no device {clip(wanted, 100)!r}. Give a size, or one of Playwright's devices, such as {examples}."
    )
    raise DeskboxError("invalid_request", message)


def _simplified(name: str) -> str:
    return re.sub(r"[\s_()-]", "", name).casefold()
