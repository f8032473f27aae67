"""Reads labels, splits and groups from CSV files."""
