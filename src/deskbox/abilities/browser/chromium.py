"""Starting Chromium in a box."""

import re
import sys

from ...box.box import Box
from ...guest.shared.locations import PLAYWRIGHT_CHROMIUM
from ..desktop import service as desktop
from ..services import RunningService, Service

_PROGRAMS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    f"{PLAYWRIGHT_CHROMIUM}/current/chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
)
_SCRIPT = r"""
profile=${PROFILE:-$HOME/.config/deskbox/browser}
mkdir -p "$profile" || exit
in_use() { echo "Another browser has the profile $profile. Close that one first."; exit 1; }
# Boxes that share a home cannot see each other's processes, but they do see this.
if command -v flock >/dev/null; then exec 9>>"$profile/deskbox.lock"; flock -w 5 9 || in_use; fi
if holder=$(readlink "$profile/SingletonLock"); then
    pid=${holder##*-}
    { tr '\0' ' ' < "/proc/$pid/cmdline" || ps -o command= -p "$pid"; } 2>/dev/null | grep -qF -- "$profile" && in_use
    rm -f "$profile"/Singleton*
fi
# Its own sandbox needs namespaces that a container does not give, and it refuses one to root.
if [ -z "$PROFILE" ] || [ "$(id -u)" = 0 ] || [ -e /.dockerenv ] || [ -e /run/.containerenv ]; then
    set -- --no-sandbox --test-type "$@"
fi
if [ -n "$MASK_HEADLESS" ]; then
    version=$("$CHROMIUM" --version 2>/dev/null | grep -oE '[0-9]+' | head -n 1)
    system=$([ "$(uname)" = Darwin ] && echo 'Macintosh; Intel Mac OS X 10_15_7' || echo 'X11; Linux x86_64')
    engine="AppleWebKit/537.36 (KHTML, like Gecko) Chrome/$version.0.0.0 Safari/537.36"
    set -- "--user-agent=Mozilla/5.0 ($system) $engine" "$@"
fi
exec "$CHROMIUM" "--user-data-dir=$profile" "$@" about:blank
"""
# None that turns off background networking or sync: sites take that for a reason to end a login.
_ARGUMENTS = (
    "--remote-debugging-port=0",
    "--no-first-run",
    "--no-default-browser-check",
    "--hide-crash-restore-bubble",
    "--password-store=basic",
    "--use-mock-keychain",
    "--force-device-scale-factor=1",
    "--disable-search-engine-choice-screen",
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
    "--disable-hang-monitor",
    "--disable-background-timer-throttling",
    "--disable-back-forward-cache",
    "--disable-ipc-flooding-protection",
)

SERVICE = Service(
    name="browser",
    title="The browser",
    needs={"CHROMIUM": _PROGRAMS},
    install="apt-get install chromium",
    host_install="make -C /path/to/deskbox setup",  # on Ubuntu, apt would install a snap
    script=_SCRIPT,
    ready=re.compile(r"DevTools listening on ws://\S+:(?P<port>\d{1,5})(?P<path>/devtools/browser/[\w-]{1,64})\s"),
    stop_signal="SIGINT",  # after SIGTERM it takes the session to be ending, and writes out less
)


async def ensure(box: Box, mode: str | None = None) -> RunningService:
    if running := await SERVICE.find(box):
        return running
    await SERVICE.end_leftovers(box)  # a child of one that was killed can still have the profile's lock
    settings, instance = box.settings, await box.running()
    mode = mode or settings.browser_mode
    is_headed = mode == "desktop" or (mode == "auto" and await desktop.SERVICE.find(box) is not None)
    width, height = settings.screen_size
    window = ["--start-maximized"] if is_headed else ["--headless", f"--window-size={width},{height}"]
    arguments = [*_ARGUMENTS, *window]
    if settings.browser_masking:
        arguments.append("--disable-blink-features=AutomationControlled")
    if box.vault.bound_to(box.record):  # Chromium ignores the environment variables that name the CA
        arguments.append(f"--ignore-certificate-errors-spki-list={box.vault.key_digest()}")
    env = {
        # On the machine itself, all boxes have one home.
        "PROFILE": f"{instance.scratch}/browser" if instance.user is None else "",
        "MASK_HEADLESS": "yes" if settings.browser_masking and not is_headed else "",
        **(await desktop.environment(box) if is_headed and not await _has_native_display(box) else {}),
    }
    return await SERVICE.ensure(box, [*arguments, *settings.browser_args], env)


async def _has_native_display(box: Box) -> bool:
    return sys.platform == "darwin" and (await box.running()).user is None
