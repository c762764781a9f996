"""Log text: its timestamps, keys and templates."""
