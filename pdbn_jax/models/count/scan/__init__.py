"""Scoring the parent sets of a count model on the device."""
