"""`python -m opq_embed` is `opq-embed`."""

from opq_embed.cli import main

raise SystemExit(main())
