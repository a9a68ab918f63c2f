"""Devices, compilation, cancellation, timing and parallelism."""
