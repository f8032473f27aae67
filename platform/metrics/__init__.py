"""Evaluation metrics, as functions of NumPy arrays."""
