"""Readers of a study directory, and the model of its arms, cells and runs."""
