"""The async API of the SDK."""
