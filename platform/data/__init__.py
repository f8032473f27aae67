"""Data sources, decoding, indexing, caching and splits."""
