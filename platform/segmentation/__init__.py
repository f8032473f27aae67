"""Segmentation by patch classification: a patch has the class of its center pixel."""
