"""The caller's precision settings neither change the functions' results nor are changed by them."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from gpuvis import bases, blocks, features, learn
from gpuvis.core.precision import at_float32, full_precision

CALLS = {
    "ssd": lambda x: blocks.ssd(x, x),
    "correlation": lambda x: blocks.correlation(x, x),
    "correlate": lambda x: blocks.correlate(x[None, None], x[:8, :9].view(8, 1, 3, 3)),
    "blur": lambda x: features.gaussian_blur(x, 2),
    "decompose": lambda x: bases.decompose(x, bases.haar_basis(64)),
    "reconstruct": lambda x: bases.reconstruct(x, bases.haar_basis(64)),
    "kmeans": lambda x: learn.kmeans(x[None] + 100, 8).centers,
    "nearest": lambda x: learn.nearest(x[None] + 100, x[None, :8] + 100),
    "pca": lambda x: learn.pca(x[None], 4).components,
}


@pytest.fixture
def values(device):
    return torch.rand(64, 64, generator=torch.Generator().manual_seed(0)).to(device)


@pytest.mark.parametrize("name", CALLS)
def test_autocast_changes_nothing(name, values):
    with torch.autocast(values.device.type):
        found = CALLS[name](values)
    torch.testing.assert_close(found, CALLS[name](values))


class Convolutions(TorchDispatchMode):
    """Notes for each convolution whether cuDNN may use TF32."""

    def __init__(self):
        super().__init__()
        self.tf32 = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten._convolution.default:
            self.tf32.append(args[-1])
        elif func is torch.ops.aten.convolution.default:
            self.tf32.append(torch.backends.cudnn.conv.fp32_precision == "tf32")
        return func(*args, **(kwargs or {}))


@pytest.fixture
def cuda_in_use(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)


@pytest.mark.parametrize("name", ["correlate", "blur"])
def test_convolutions_do_without_tf32(name, values, cuda_in_use):
    with Convolutions() as seen:
        CALLS[name](values)
    assert seen.tf32 and not any(seen.tf32)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "options",
    [
        {"stride": (1, 2), "padding": 3},
        {"padding": "same", "dilation": (2, 1)},
        {"padding": "valid"},
    ],
)
def test_an_exact_convolution_is_conv2d(values, options, cuda_in_use):
    images, kernels = values.view(2, 2, 32, 32).double(), values[0, :48].view(4, 1, 3, 4).double()
    for given in (images, images[0]):
        with full_precision():
            found = F.conv2d(given, kernels, kernels[:, 0, 0, 0], groups=2, **options)
        wanted = F.conv2d(given, kernels, kernels[:, 0, 0, 0], groups=2, **options)
        torch.testing.assert_close(found, wanted)


def test_a_thread_that_returns_changes_nothing_for_one_that_computes():
    def state():
        return torch.backends.cuda.matmul.fp32_precision, torch.get_default_dtype()

    entered, leave = Event(), Event()

    @at_float32
    def first():
        entered.set()
        leave.wait()

    @at_float32
    def second(other):
        leave.set()
        other.result()
        return state()

    torch.backends.cuda.matmul.fp32_precision = "tf32"
    torch.set_default_dtype(torch.float64)
    try:
        with ThreadPoolExecutor() as pool:
            other = pool.submit(first)
            entered.wait()
            assert second(other) == ("ieee", torch.float32)
        assert state() == ("tf32", torch.float64)
    finally:
        torch.backends.cuda.matmul.fp32_precision = "none"
        torch.set_default_dtype(torch.float32)


def test_the_general_switch_still_reaches_every_operation():
    # In a process of its own, since a setting that was once written cannot be made a default again.
    program = """
import torch
from gpuvis.features import gaussian_blur
backends = torch.backends
def state():
    return [op.fp32_precision for op in (backends.cudnn.conv, backends.cuda.matmul)]
backends.fp32_precision = "ieee"
untouched = state()
torch.cuda.is_initialized = lambda: True
for precision in ("none", "tf32"):
    backends.fp32_precision = precision
    gaussian_blur(torch.rand(64, 64), 2)
backends.fp32_precision = "ieee"
assert state() == untouched and untouched[1] == "ieee", state()
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
