"""LSTM and GRU kernels."""
