"""Assigns each image its duplicate cluster, group and split."""
