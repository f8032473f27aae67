"""Backbones, pre-trained weights and stored models."""
