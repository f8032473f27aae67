"""The data sets that have a name: embedded, synthetic and public."""
