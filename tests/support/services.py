"""Helpers for the services in a box."""

PACKAGES = ("postgresql", "redis-server", "nginx-light")


def write_unit(box, name, *lines):
    text = "\n".join(("[Service]", *lines, ""))
    box.output(f"sudo mkdir -p /etc/systemd/system && sudo tee /etc/systemd/system/{name}.service", stdin=text)


def answer(box, command):
    """Returns a command's exit code and all its output."""
    result = box.run(f"exec 2>&1; {command}")
    return result["exit_code"], result["stdout"].strip()
