"""Compile neural networks to small, fast, bit-exact C for microcontrollers."""
