"""The doubt in forecasting a backward pass from the forward ops that `Op.backward` gives."""

WIDENING = 1.25
"""No backward pass is in the training data, so its interval is this much wider on each side. A judgement, not a fit."""
