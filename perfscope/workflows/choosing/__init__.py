"""Which GPUs, and how many, for a stream of requests."""
