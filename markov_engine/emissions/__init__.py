"""The families of distributions that hidden states emit from."""
