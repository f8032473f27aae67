"""Losses and other tensor operations that several methods share."""
