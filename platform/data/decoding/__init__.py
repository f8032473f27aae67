"""Decodes image files and arrays to 8-bit pixels."""
