"""Convolution kernels: what each offers, its lowering and its numpy twin."""
