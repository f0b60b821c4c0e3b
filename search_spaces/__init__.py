"""The search spaces that ship with Backdrop."""
