import torch

from gpuvis.core.memory import HEAP_BYTES, recycled_empty


def test_a_block_serves_again_only_when_no_view_is_left():
    shape, cpu = (2, HEAP_BYTES // 4), torch.device("cpu")
    view = recycled_empty(shape, cpu)[0, :5].numpy()
    address = view.ctypes.data
    other = recycled_empty(shape, cpu)
    assert other.data_ptr() != address
    del view
    assert recycled_empty(shape, cpu, torch.int32).data_ptr() == address
