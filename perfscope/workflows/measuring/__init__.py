"""Timing candidates and operators on a device."""
