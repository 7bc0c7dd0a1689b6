"""Both ends of the check that NetworkPolicy is enforced. It runs in the kit's image, and imports nothing of ours.

With no argument it listens. With an address it probes that, and its exit status is the verdict.
"""

import select
import socket
import sys
import time

OPEN_PORT, CLOSED_PORT = 7448, 7449
ENFORCED, NOT_ENFORCED, NO_CONTROL = 40, 41, 42

_TIMEOUT = 20
# How long a network plug-in may take to apply a policy to a new pod.
_POLICY_LAG_SECONDS = 3


def _listen() -> None:
    family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
    # The closed one first, so that whoever reaches the open one knows that both are there.
    listeners = [
        socket.create_server(("", port), family=family, dualstack_ipv6=family == socket.AF_INET6)
        for port in (CLOSED_PORT, OPEN_PORT)
    ]
    while ready := select.select(listeners, [], [], 600)[0]:
        for listener in ready:
            listener.accept()[0].close()


def _can_connect(address: str, port: int) -> bool:
    try:
        socket.create_connection((address, port), 0.5).close()
    except OSError:
        return False
    return True


def verdict(address: str) -> int:
    """Probes the listener. A port counts as closed only between two allowed connections over the same path."""
    started_at, first_leak = time.monotonic(), None
    while time.monotonic() < started_at + _TIMEOUT:
        if _can_connect(address, OPEN_PORT):
            if any(_can_connect(address, CLOSED_PORT) for _ in range(2)):
                first_leak = first_leak or time.monotonic()
                if time.monotonic() > first_leak + _POLICY_LAG_SECONDS:
                    break
            elif _can_connect(address, OPEN_PORT):
                return ENFORCED
        time.sleep(0.1)
    return NOT_ENFORCED if first_leak else NO_CONTROL


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(verdict(sys.argv[1]))
    _listen()
