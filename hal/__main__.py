"""`python -m hal` is the `hal` command."""

from hal.cli import main

raise SystemExit(main())
