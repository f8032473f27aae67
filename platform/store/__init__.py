"""Reads and writes study directories and run directories."""
