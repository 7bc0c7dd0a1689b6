"""E2B's control plane: the REST API that creates, lists, pauses and deletes sandboxes."""
