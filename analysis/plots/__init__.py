"""Plotly figures, written as plain data."""
