"""Deterministic indexed writes for batches with duplicate indices."""

import torch
from torch import Tensor


def write_rows(table: Tensor, indices: Tensor, rows: Tensor) -> None:
    """Write rows at their indices. Duplicates race on a GPU, so all of them write the last such row."""
    last = ((indices[:, None] == indices) * torch.arange(len(indices), device=indices.device)).amax(1)
    table.index_copy_(0, indices, rows[last])
