"""The cached stages from raw posts to snapshots, sharded by file or by time."""
