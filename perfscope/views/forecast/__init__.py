"""Forecasts as text. `prediction` draws any of them, with the sections of its kind."""
