"""Finding abnormal sessions, at a false-alarm rate that is chosen."""
