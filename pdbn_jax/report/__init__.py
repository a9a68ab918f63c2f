"""Results for people: summaries in words, figures and the HTML page."""
