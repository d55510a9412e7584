"""Reads the CUDA kernels' machine code, and holds it to what their design assumes."""
