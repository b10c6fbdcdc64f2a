"""Forecasts from source against published times of many configurations of one Triton matrix product."""
