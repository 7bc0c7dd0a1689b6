"""E2B's data plane: envd and the code interpreter, which the SDK expects inside each sandbox."""
