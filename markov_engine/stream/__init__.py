"""Scoring a live stream: a pure state machine that batches of events are pushed into."""
