"""The offline page for labeling images, which `suggest` and the label audit share."""
