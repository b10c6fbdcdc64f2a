"""Ranking candidates, and searches that measure only the promising ones."""
