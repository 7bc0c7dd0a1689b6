"""Outbound network traffic of boxes: the firewall policy, secrets, and the worker process that enforces both."""
