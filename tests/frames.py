"""Small tables for the readers' tests."""

import pandas as pd


def build_frame(text):
    """Return a DataFrame of strings from comma-separated rows that are separated by whitespace."""
    header, *rows = (line.split(",") for line in text.split())
    return pd.DataFrame(rows, columns=header)
