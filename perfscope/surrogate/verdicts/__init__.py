"""What the counted work of candidates shows: which do the wrong work, and why the others are slower than the leader."""
