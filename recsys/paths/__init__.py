"""Paths and URLs of files on a disk or in a bucket."""
