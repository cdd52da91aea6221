"""Weights as the kernels hold them: levels, scales and the order of the codes."""
