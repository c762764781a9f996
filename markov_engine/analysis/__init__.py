"""Exact analysis of a chain: its classes, its long run, and how sure its estimates are."""
