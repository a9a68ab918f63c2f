"""Surveys, networks and knowledge, and the files that hold them."""
