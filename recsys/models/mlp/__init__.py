"""A small network over the signals' features."""
