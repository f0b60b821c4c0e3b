"""Callbacks that report a sweep's progress."""
