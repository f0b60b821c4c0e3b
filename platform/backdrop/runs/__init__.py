"""What users store: run directories, result schemas, bundle manifests and event logs."""
