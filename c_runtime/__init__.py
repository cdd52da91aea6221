"""The C99 kernels that generated code is assembled from."""
