"""The command that a server runs in a box, whose kit may be from an earlier release."""

from deskbox.runtimes import kit


def test_the_relay_command_fits_the_kits_of_boxes_that_are_taken_over():
    assert kit.command("relay") == [
        *("/.deskbox/deskbox-guest", "--inhibit-rpath", "", "--library-path", "/.deskbox/lib"),
        *("/.deskbox/interpreter", "-I", "-S", "-B", "-X", "utf8"),
        *("-c", "from deskbox.guest.relay import main; main()"),
    ]
    assert "deskbox/guest/relay.py" in kit.sources()
