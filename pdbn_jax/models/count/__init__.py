"""Count models: those whose probabilities depend on the parents only through counts per label."""
