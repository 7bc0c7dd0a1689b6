# Generated from ../aio/__init__.py by scripts/generate_sdk.py. Do not edit.
"""The blocking API of the SDK."""
