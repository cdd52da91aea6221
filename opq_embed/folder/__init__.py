"""The only code that knows what an output folder stores, and how it is replaced."""
