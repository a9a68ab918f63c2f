"""Judging a learnt network, and networks to test on."""
