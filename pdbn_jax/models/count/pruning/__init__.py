"""Proofs of optimality by branch and bound over the parent sets of a count model."""
