"""The HTTP server on Ray Serve: one writer process, and replicas that answer queries."""
