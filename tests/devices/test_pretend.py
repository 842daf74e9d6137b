"""The pretend GPU refuses and counts what a real one would."""

import pytest
import torch

from benchmarks.pretend import PretendCuda

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")


@pytest.fixture
def gpu():
    with PretendCuda(2**20) as gpu:
        yield gpu
    assert not torch.cuda.is_available()


def test_results_views_and_modules_stay_on_the_device(gpu):
    x = torch.ones(2, 3).cuda()
    layer = torch.nn.Linear(3, 1).to("cuda")
    assert all(y.is_cuda for y in (x.T, x + torch.tensor(1), x.max(1)[1], x.double(), layer(x)))
    assert x.cpu().is_cpu and x.is_cuda and torch.zeros(3).to(x).device == x.device


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x + torch.ones(3),
        lambda x: torch.cat([x, torch.ones(3)]),
        lambda x: torch.ones(3)[x.long()],
        lambda x: x.numpy(),
        lambda x: torch.rand(3, device=x.device, generator=torch.Generator()),
    ],
)
def test_host_and_device_do_not_mix(gpu, call):
    with pytest.raises((RuntimeError, TypeError), match="cuda:0"):
        call(torch.ones(3, device="cuda"))


@pytest.mark.parametrize(
    ("call", "syncs"),
    [
        (lambda x: x.sum().add_(1).to(torch.int32), 0),
        (lambda x: torch.ones(3).to("cuda", non_blocking=True), 0),
        (lambda x: torch.ones(3).nonzero().tolist(), 0),
        (lambda x: torch.ones(3).to("cuda"), 1),
        (lambda x: x.new_tensor([1]), 1),
        (lambda x: x[[0, 1]], 1),
        (lambda x: x[x > 0], 1),
        (lambda x: float(x.sum()), 1),
        (lambda x: x.nonzero().tolist(), 2),
    ],
)
def test_waits_are_counted(gpu, call, syncs):
    call(torch.ones(3, device="cuda"))
    assert gpu.meter.syncs == syncs


def test_memory_is_counted_while_any_view_lives(gpu):
    part = (torch.ones(1000, device="cuda") * 2)[:1]
    assert (gpu.meter.live, gpu.meter.peak) == (4000, 8000)
    assert torch.cuda.mem_get_info()[0] == 2**20 - 4000
    del part
    assert gpu.meter.live == 0
