"""The GPU engine: Triton kernels for the layers, replayed from CUDA graphs."""
