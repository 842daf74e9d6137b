"""`CudaRules` notices what it should, and the toolbox keeps to it with a length of one."""

import pytest
import torch
from devices.rules import CudaRules

import gpuvis as gv
from gpuvis import bases, blocks
from gpuvis.features import ScaleSpace, gaussian_blur


def noise(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("call", "objection"),
    [
        (lambda: noise(2, 3, 1) @ noise(2, 1, 3), "compiler"),
        (lambda: noise(3, 3).long() @ noise(3, 3).long(), "integers"),
        (lambda: noise(3, 3).nanmedian(1), "deterministic"),
        (lambda: noise(3, 3).median(0), "deterministic"),
        (lambda: torch.arange(3).bincount(noise(3)), "deterministic"),
        (lambda: noise(3).scatter_reduce_(0, torch.arange(3), noise(3), "prod"), "deterministic"),
        (lambda: noise(3).histc(), "deterministic"),
    ],
)
def test_what_cuda_refuses_is_noticed(call, objection):
    with pytest.raises(AssertionError, match=objection), CudaRules():
        call()


@pytest.mark.parametrize("stage", [gv.KMeans, gv.PCA, gv.FastICA])
@pytest.mark.parametrize("shape", [(2, 20, 1), (2, 1, 5), (2, 1, 300), (2, 20, 5), (5000, 1)])
@pytest.mark.parametrize("weighted", [False, True])
def test_learning_with_one_row_column_or_component(stage, shape, weighted):
    x = noise(*shape)
    with CudaRules():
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
    with CudaRules():
        call()
