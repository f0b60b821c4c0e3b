"""The task registry, and one package for each task."""
