"""`make hardware`: prove perfscope on a real GPU. docs/capture/hardware-check.md is its manual."""
