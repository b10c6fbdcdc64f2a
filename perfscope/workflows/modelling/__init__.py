"""Training, calibrating and scoring the models."""
