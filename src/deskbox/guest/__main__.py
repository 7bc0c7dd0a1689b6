"""Runs the guest: python -m deskbox.guest."""

from .programs.main import main

main()
