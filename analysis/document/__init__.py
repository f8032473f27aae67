"""The format-independent model of a report: pages, tables and the formatting of numbers."""
