"""Escaping and conversion of user text: spreadsheet formulas, and mathematics in labels."""
