"""From a study file and the command line to validated run configurations and search spaces."""
