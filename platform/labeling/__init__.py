"""Suggestions of the unlabeled images that are most worth labeling."""
