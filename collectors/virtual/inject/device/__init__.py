"""What the script sees of the GPU: tensors that say ``cuda``, ``torch.cuda``, and the answers that libraries expect."""
