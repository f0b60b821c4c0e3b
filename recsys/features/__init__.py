"""The item catalog, and feature vectors of users and items."""
