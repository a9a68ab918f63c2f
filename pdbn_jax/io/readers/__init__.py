"""Readers of surveys, networks and knowledge."""

from pdbn_jax.io.readers.network import read_network
from pdbn_jax.io.readers.survey import read_survey

__all__ = ["read_network", "read_survey"]
