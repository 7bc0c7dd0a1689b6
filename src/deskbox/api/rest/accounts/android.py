"""Routes for an Android device's screen (in its own pixels), files and shell. SMS are under /v1/accounts."""

import contextlib
import posixpath
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from ....abilities.files import filesystem
from ....abilities.files.paths import Scope
from ....accounts.android import storage, ui_tree
from ....accounts.android.channel import Android
from ....accounts.android.devices import AndroidDevice
from ....state.spec import StrictModel, SystemText
from ...routing.context import Body, accounts_of, boxes_of, principal_of, while_connected
from ...routing.streaming import OCTET_STREAM, SANDBOX_HEADERS, Stream, binary_body, download_headers, reject_multipart
from ..shell import MAX_STREAM_BYTES
from .messaging import UntrustedContent

router = APIRouter(prefix="/v1/android", tags=["android"])

DevicePath = Annotated[SystemText, Query(min_length=1, max_length=4096)]


class DeviceList(Body):
    devices: list[AndroidDevice]


class DeviceChoice(StrictModel):
    address: SystemText | None = None
    """HOST or HOST:PORT."""
    serial: SystemText | None = None


class Point(StrictModel):
    x: int
    y: int


class Swipe(Point):
    to_x: int
    to_y: int
    milliseconds: int = Field(300, ge=1, le=10_000)


class DeviceText(StrictModel):
    text: SystemText


class Key(StrictModel):
    key: SystemText


class App(StrictModel):
    package: SystemText


class BoxFile(StrictModel):
    path: SystemText
    """The file's path in the box."""
    box: SystemText | None = None


class Copy(BoxFile):
    device_path: SystemText


class DeviceCommand(StrictModel):
    cmd: SystemText = Field(min_length=1)
    timeout: float = Field(30, gt=0, le=3600)


class OkResponse(Body):
    status: str = "ok"


class LaunchedApp(Body):
    activity: str


class TransferResult(Body):
    bytes: int


class Packages(Body):
    packages: list[str]


class Nodes(UntrustedContent):
    nodes: list[ui_tree.Node]


class AndroidResult(UntrustedContent):
    stdout: str
    stderr: str
    exit_code: int | None
    timed_out: bool


def _android(request: Request) -> Android:
    return accounts_of(request).channel(principal_of(request), Android)


def _android_for_action(request: Request, action: str) -> Android:
    """Returns the Android channel. While a sending rule restricts the account, only the owner may act on it."""
    android = _android(request)
    if principal_of(request).role != "owner":
        accounts_of(request).rules.require_unrestricted("android", action)
    return android


async def _scope(request: Request, file: BoxFile) -> Scope:
    return await Scope.of(boxes_of(request).get(principal_of(request), file.box))


@router.get("/devices")
async def list_devices(request: Request) -> DeviceList:
    """List the attached devices, after trying to connect to ADB_HOST."""
    return DeviceList(devices=await _android(request).devices.discover())


@router.post("/connect")
async def connect_device(request: Request, body: DeviceChoice) -> DeviceList:
    """Use this address or serial until the server stops; with neither, the one in the settings. Owner only."""
    return DeviceList(devices=await _android(request).devices.choose(principal_of(request), body.address, body.serial))


@router.get("/screenshot", response_class=Response, responses={200: {"content": {"image/png": {}}}})
async def device_screenshot(request: Request) -> Response:
    """Take a full-size PNG screenshot."""
    data, _ = await (await _android(request).screen()).screenshot()
    return Response(data, media_type="image/png", headers=SANDBOX_HEADERS | {"Cache-Control": "no-store"})


@router.get("/tree")
async def device_tree(request: Request, query: Annotated[SystemText | None, Query(max_length=1000)] = None) -> Nodes:
    """List the UI elements on the screen, or those that have `query` in their text, description or id."""
    return Nodes(nodes=ui_tree.matching(await (await _android(request).screen()).nodes(), query))


@router.post("/tap")
async def tap(request: Request, body: Point) -> OkResponse:
    """Tap a point."""
    await (await _android_for_action(request, "tap").screen()).tap(body.x, body.y)
    return OkResponse()


@router.post("/swipe")
async def swipe(request: Request, body: Swipe) -> OkResponse:
    """Swipe. One that stays in place is a long press."""
    screen = await _android_for_action(request, "swipe").screen()
    await screen.swipe(body.x, body.y, body.to_x, body.to_y, body.milliseconds)
    return OkResponse()


@router.post("/type")
async def type_on_device(request: Request, body: DeviceText) -> OkResponse:
    """Type ASCII text. A line break is Enter."""
    await (await _android_for_action(request, "type").screen()).type_text(body.text)
    return OkResponse()


@router.post("/key")
async def press_device_key(request: Request, body: Key) -> OkResponse:
    """Press a key, such as BACK, HOME, APP_SWITCH, ENTER or DEL."""
    await (await _android_for_action(request, "press keys").screen()).press(body.key)
    return OkResponse()


@router.get("/apps")
async def list_packages(request: Request) -> Packages:
    """List the installed packages."""
    return Packages(packages=await storage.packages(await _android(request).devices.current()))


@router.post("/launch")
async def launch_app(request: Request, body: App) -> LaunchedApp:
    """Open an app, by its package."""
    return LaunchedApp(activity=await (await _android_for_action(request, "launch apps").screen()).launch(body.package))


@router.post("/shell")
async def run_on_device(request: Request, body: DeviceCommand) -> AndroidResult:
    """Run a command in the device's shell. Each stream keeps 4 MiB: its head and tail."""
    device = await _android_for_action(request, "use its shell").devices.current()
    with while_connected(request):
        result = await device.shell(body.cmd, body.timeout, MAX_STREAM_BYTES)
    stdout, stderr = (each.text("Send it to a file, and pull that.") for each in (result.stdout, result.stderr))
    return AndroidResult(stdout=stdout, stderr=stderr, exit_code=result.exit_code, timed_out=result.exit_code is None)


@router.post("/install")
async def install_from_box(request: Request, body: BoxFile) -> TransferResult:
    """Install an APK that is in a box."""
    device = await _android_for_action(request, "install apps").devices.current()
    async with contextlib.aclosing(filesystem.read(await _scope(request, body), body.path)) as apk:
        return TransferResult(bytes=await storage.install(device, apk))


@router.put("/apk", openapi_extra=binary_body(OCTET_STREAM))
async def install_body(request: Request) -> TransferResult:
    """Install the APK that is the request's body."""
    android = _android_for_action(request, "install apps")
    reject_multipart(request)
    return TransferResult(bytes=await storage.install(await android.devices.current(), request.stream()))


@router.post("/push")
async def push_from_box(request: Request, body: Copy) -> TransferResult:
    """Copy a box's file to the device."""
    device = await _android_for_action(request, "push files").devices.current()
    async with contextlib.aclosing(filesystem.read(await _scope(request, body), body.path)) as content:
        return TransferResult(bytes=await storage.push(device, body.device_path, content))


@router.post("/pull")
async def pull_to_box(request: Request, body: Copy) -> TransferResult:
    """Copy a file of the device into a box."""
    async with contextlib.aclosing(_android(request).pull(body.device_path)) as content:
        written = await filesystem.write(await _scope(request, body), body.path, content, parents=True)
        return TransferResult(bytes=written.bytes)


@router.put("/files/upload", openapi_extra=binary_body(OCTET_STREAM))
async def upload_to_device(request: Request, path: DevicePath) -> TransferResult:
    """Write the request's body to a file on the device. An interrupted upload changes nothing."""
    android = _android_for_action(request, "push files")
    reject_multipart(request)
    return TransferResult(bytes=await storage.push(await android.devices.current(), path, request.stream()))


@router.get("/files/download", response_class=Response, responses={200: {"content": {OCTET_STREAM: {}}}})
async def download_from_device(request: Request, path: DevicePath) -> Response:
    """Download a file from the device."""
    return await Stream.of(_android(request).pull(path), OCTET_STREAM, download_headers(posixpath.basename(path)))
