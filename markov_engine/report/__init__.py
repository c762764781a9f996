"""Pictures of models, the page that holds them, and how models show in a notebook."""
