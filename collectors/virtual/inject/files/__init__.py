"""Keeping the user's files and accounts as they are: writes go to a copy, and checkpoints and uploads are skipped."""
