"""Snapshots and digests of the code that a run depends on, and the versions of its libraries."""
