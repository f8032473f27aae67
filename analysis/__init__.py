"""From a study directory to statistics, tables and plots."""
