"""Weight quantization on plain arrays."""
