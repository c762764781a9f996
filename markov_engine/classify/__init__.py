"""Classifying whole sequences: a density for each class, and Bayes' rule."""
