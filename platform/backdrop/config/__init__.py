"""Search spaces, their YAML sources and overrides, and units."""
