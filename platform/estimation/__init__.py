"""Estimates of a study's time, disk space and memory, made before it runs."""
