"""`make hardware`: prove perfscope on a real GPU. docs/hardware-check.md is its manual."""
