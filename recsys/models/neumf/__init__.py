"""NeuMF, with attention over snapshots and a tower for candidate features."""
