"""Whole jobs, built from the transforms: what the commands run."""
