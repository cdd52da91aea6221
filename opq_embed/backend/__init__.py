"""A graph and its plan to a program: the kernels, the arena and the numpy reference."""
