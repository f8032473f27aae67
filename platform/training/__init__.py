"""The training loop that every method shares, and the evaluation of a run."""
