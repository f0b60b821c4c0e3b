"""The interfaces between tasks, the sweep, executors, callbacks and the server."""
