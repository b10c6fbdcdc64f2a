"""``torch.compile``: a region's operators are held back, linked into a graph, and recorded as fused kernels."""
