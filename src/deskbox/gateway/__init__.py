"""The one control process: HTTP, authentication, and the front doors, which translate and hold no logic."""
