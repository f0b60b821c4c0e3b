"""Sends a sweep to experiment trackers. Each tracker's library runs in a subprocess."""
