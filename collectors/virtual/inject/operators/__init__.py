"""PyTorch's own operators: each runs on the CPU, or is recorded as the kernels that CUDA would launch for it."""
