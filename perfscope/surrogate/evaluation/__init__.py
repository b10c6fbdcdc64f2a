"""Scoring the surrogate on published tuning tables, beside other tuners."""
