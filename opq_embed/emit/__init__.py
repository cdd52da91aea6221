"""C text from programs. Python decides; templates print."""
