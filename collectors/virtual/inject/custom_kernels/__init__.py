"""Other people's kernels: Triton, CUDA extensions, flash-attn, FlexAttention and ``torch.library`` operators."""
