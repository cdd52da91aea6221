"""Kernels for a dense layer on one vector."""
