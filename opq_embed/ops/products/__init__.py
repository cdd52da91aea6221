"""Convolution, depthwise and dense kernels: how each is chosen and lowered, and its numpy twin."""
