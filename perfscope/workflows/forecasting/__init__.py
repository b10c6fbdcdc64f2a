"""What would happen on that GPU: ops, runs, LLMs and kernel source."""
