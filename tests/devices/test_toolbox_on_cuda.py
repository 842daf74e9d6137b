"""Every other stage keeps to `CudaRules`, and leaves its results on the GPU."""

import pytest
import torch
from devices.rules import CudaRules

import gpuvis as gv
from benchmarks.pictures import on_device, printed
from gpuvis.hierarchy import Hierarchy, Poses


def rows(images):
    return images[:, 0].reshape(-1, 16)[:600].float()


def grey(images):
    return images[:, :1] / 255


def poses(images):
    matches = fitted(Hierarchy(), grey(images))(grey(images))
    return Poses().to(images.device)(matches)[0]


def fitted(stage, *arguments):
    return stage.to(arguments[0].device).fit(*arguments)


CALLS = {
    "BlockMatcher": lambda x: gv.BlockMatcher(dx=(-4, 0), dy=(0, 1)).to(x.device)(x, x),
    "FastICA": lambda x: fitted(gv.FastICA(3), rows(x))(rows(x)),
    "HaarFeatures": lambda x: gv.HaarFeatures(8).to(x.device)(x[..., :8, :8]),
    "Hierarchy": poses,
    "KMeans": lambda x: fitted(gv.KMeans(5), rows(x))(rows(x)),
    "ObjectFinder": lambda x: fitted(gv.ObjectFinder(), x[:1], ["print"])(x)[0],
    "PCA": lambda x: fitted(gv.PCA(3), rows(x))(rows(x)),
    "SIFT": lambda x: gv.SIFT(affine=True).to(x.device)(x)[0],
    "TemplateMatcher": lambda x: fitted(gv.TemplateMatcher(angles=(0, 1)), x[:1, :, :32, :32])(x)[
        0
    ],
    "VisualWords": lambda x: fitted(gv.VisualWords(8), x)(x),
}


def test_no_public_stage_is_left_out():
    public = {name: getattr(gv, name) for name in gv.__all__}
    stages = {name for name, kind in public.items() if kind in gv.Stage.builtin.values()}
    assert stages - set(CALLS) == {"Categorizer"}


@pytest.mark.parametrize("stage", CALLS)
def test_a_stage(cuda, stage):
    with CudaRules():
        result = CALLS[stage](on_device(printed(2)[0], cuda)[..., :96, :96])
    columns = [result] if torch.is_tensor(result) else vars(result).values()
    tensors = list(filter(torch.is_tensor, columns))
    assert tensors and all(tensor.is_cuda and tensor.numel() for tensor in tensors)
