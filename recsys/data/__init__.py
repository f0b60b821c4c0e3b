"""In-memory data types: the shop, its timeline and purchase index, and the social graph."""
