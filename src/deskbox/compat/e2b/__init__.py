"""The E2B API.

`app` picks its requests out from the rest. `control_plane` creates, lists and deletes sandboxes, `data_plane` serves
what the SDK expects inside each one, and `sandboxes` maps E2B's concepts onto boxes for both.
"""
