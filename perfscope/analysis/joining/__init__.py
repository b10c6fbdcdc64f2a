"""One run from the several files of one program."""
