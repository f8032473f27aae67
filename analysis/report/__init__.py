"""The assembly of whole reports from tables, plots and text."""
