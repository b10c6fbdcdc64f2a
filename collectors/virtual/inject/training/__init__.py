"""Following a training loop: its phase and module, its memory by part, and the steps and batches that repeat."""
