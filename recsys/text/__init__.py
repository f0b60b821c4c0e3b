"""Tokenization, word counts and word vectors."""
