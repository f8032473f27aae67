"""The mathematics: one file per method or add-on, named as on the command line."""
