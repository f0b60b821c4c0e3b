"""Readers, loaders and generators of datasets."""
