"""Faster execution of a training step: CUDA and CPU graphs, `torch.compile` and allocator settings."""
