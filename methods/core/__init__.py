"""The interface between methods, add-ons and the training loop, which plug-ins import."""
