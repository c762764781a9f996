"""What all training shares: passes over the data, gradient steps, and held-out choices."""
