"""Intervals, paired differences and other statistics of a study's results."""
