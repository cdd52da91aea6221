"""Board files, start-up code and linker scripts."""
