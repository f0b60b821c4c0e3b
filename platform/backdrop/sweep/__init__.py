"""The sweep: a search for each variant, then retraining, testing and aggregation of results."""
