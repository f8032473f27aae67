"""Reads labels, splits and groups from the names of directories."""
