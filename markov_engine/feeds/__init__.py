"""Where a local stream's records come from and go to, and the checkpoint that ties the two."""
