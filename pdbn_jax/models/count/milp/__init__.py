"""A count model's structure step as one integer program per species."""
