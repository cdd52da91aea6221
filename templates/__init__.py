"""Jinja templates for the generated files."""
