"""Adds the NAT rules from a pod's init container, which has CAP_NET_ADMIN. A pod has its routes already."""

import sys

from ..shared import netns


def main() -> None:
    try:
        netns.add_rules()
    except OSError as error:
        sys.exit(error.strerror)
