"""On CUDA, torch compiles the kernel of a `bmm` with an inner dimension of 1, which needs `cc`."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import gpuvis as gv
from gpuvis import bases, blocks
from gpuvis.features import ScaleSpace, gaussian_blur


class NoOuterProducts(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert func.overloadpacket is not torch.ops.aten.bmm or args[0].shape[2] != 1
        return func(*args, **(kwargs or {}))


def noise(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(0))


def test_an_outer_product_is_noticed():
    with pytest.raises(AssertionError), NoOuterProducts():
        noise(2, 3, 1) @ noise(2, 1, 3)


@pytest.mark.parametrize("stage", [gv.KMeans, gv.PCA, gv.FastICA])
@pytest.mark.parametrize("shape", [(2, 20, 1), (2, 1, 5), (2, 1, 300), (2, 20, 5), (5000, 1)])
@pytest.mark.parametrize("weighted", [False, True])
def test_learning_with_one_row_column_or_component(stage, shape, weighted):
    x = noise(*shape)
    with NoOuterProducts():
        model = stage(1).fit(x, noise(*shape[:-1]) if weighted else None)
        getattr(model, "inverse_transform", torch.clone)(model(x))


@pytest.mark.parametrize(
    "call",
    [
        lambda: gv.KMeans(3).fit(noise(2, 20, 1)),
        lambda: gv.PCA(1).fit_stream(noise(5, 3).split(4)),
        lambda: blocks.ssd(noise(2, 5, 1), noise(2, 4, 1)),
        lambda: blocks.correlation(noise(2, 5, 1), noise(2, 4, 1)),
        lambda: bases.reconstruct(noise(2, 5, 1), noise(1, 4)),
        lambda: bases.decompose(noise(2, 5, 1), noise(1, 1)),
        lambda: gv.match_descriptors(noise(5, 1), noise(4, 1)),
        lambda: gaussian_blur(noise(2, 1, 9), 1),
        lambda: gaussian_blur(noise(2, 9, 1), 1),
        lambda: ScaleSpace(octaves=6)(noise(2, 1, 8, 8)),
        lambda: gv.TemplateMatcher(angles=(0, 1)).fit(noise(1, 1, 9, 9))(noise(1, 1, 9, 9)),
    ],
)
def test_other_calls_with_a_length_of_one(call):
    with NoOuterProducts():
        call()
