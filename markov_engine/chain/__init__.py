"""Markov chains of any order: counting, smoothing and scoring."""
