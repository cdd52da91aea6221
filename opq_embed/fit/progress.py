"""Moved to `opq_embed.progress`."""

from opq_embed.progress import Progress, quietly

__all__ = ["Progress", "quietly"]
