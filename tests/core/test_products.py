import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gpuvis.core.products import LEAST_WORK, matmul

SHAPES = [
    ((700, 130), (130, 101)),
    ((3, 2, 500, 130), (130, 70)),
    ((1, 700, 130), (1, 130, 101)),
    ((700, 130), (1, 1, 130, 101)),
    ((700, 130), (2, 130, 101)),
    ((0, 700, 130), (130, 101)),
    ((3000, 1), (1, 3000)),
]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("shapes", SHAPES)
def test_large_products_equal_numpys(device, shapes, transposed):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    tensors = [torch.from_numpy(array).to(device) for array in arrays]
    found = matmul(*(t.mT.contiguous().mT if transposed else t for t in tensors))
    wanted = arrays[0].astype(float) @ arrays[1]
    assert np.prod(wanted.shape[-2:]) * shapes[0][-1] >= LEAST_WORK
    np.testing.assert_allclose(found.cpu(), wanted, atol=1e-3)
    assert found.shape == wanted.shape


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.append(func.__name__)
        return func(*args, **(kwargs or {}))


def test_a_batched_outer_product_is_no_bmm(device):
    left = torch.arange(24.0, device=device).view(2, 3, 4, 1)
    right = torch.arange(15.0, device=device).view(3, 1, 5)
    with Operations() as seen:
        found = matmul(left, right)
    assert seen.names == ["mul.Tensor"]
    np.testing.assert_array_equal(found.cpu(), left.cpu().numpy() @ right.cpu().numpy())


def test_gradients_pass(device):
    left = torch.ones(700, 130, device=device, requires_grad=True)
    matmul(left, torch.ones(130, 101, device=device)).sum().backward()
    assert (left.grad == 101).all()
