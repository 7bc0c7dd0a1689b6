"""The browser in an image that has none."""

from ..support.server import ok, refused


def test_a_box_without_a_browser_says_what_to_install(image_server):
    box = image_server.create()
    assert "apt-get install chromium" in refused(box.get("/browser/tabs"), 501, "missing_program")
    assert ok(box.get("/status"))["services"] == {"vnc": False, "browser": False, "vscode": False, "mcp": True}
