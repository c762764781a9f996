"""Files: finding and reading events, and writing models and results."""
