"""The `Model` protocol and its implementations."""
