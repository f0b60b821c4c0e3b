"""Live serving of a purchase model: updates from the rows of an event log."""
