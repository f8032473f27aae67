import torch

from methods.ops.indexed_write import write_rows


def test_write_rows_keeps_last_row_in_any_write_order():
    class ReversedWriteTensor(torch.Tensor):
        def index_copy_(self, dimension, slots, rows):
            return super().index_copy_(dimension, slots.flip(0), rows.flip(0))

    table = torch.zeros(3).as_subclass(ReversedWriteTensor)
    write_rows(table, torch.tensor([2, 0, 2, 2]), torch.tensor([1.0, 2, 3, 4]))
    assert table.tolist() == [2, 0, 4]
