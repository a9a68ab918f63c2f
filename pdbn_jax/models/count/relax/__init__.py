"""Relaxations of a count model's structure step."""
