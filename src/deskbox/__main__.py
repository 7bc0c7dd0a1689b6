"""`python -m deskbox`, which is the same as the `deskbox` command."""

from .cli.main import main

raise SystemExit(main())
