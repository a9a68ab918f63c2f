"""What every model's search for parent sets shares: the scorer protocol, edge costs, top-k lists and pools."""
