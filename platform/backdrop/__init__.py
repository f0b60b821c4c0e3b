"""Ray and everything that people touch: commands, ingest, the store, the sweep and the server."""
