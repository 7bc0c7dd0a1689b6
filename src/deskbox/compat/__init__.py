"""Other products' APIs, translated into Deskbox's own. Only `server` and `cli` import this package."""
