"""Hidden Markov models: the recursions, the emissions, and training."""
