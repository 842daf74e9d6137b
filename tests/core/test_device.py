import pytest
import torch

from gpuvis.core import device as devices
from gpuvis.core.device import checked_device, is_out_of_memory
from gpuvis.errors import GpuvisError


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("The NVIDIA driver on your system is too old (found version 12020).", "driver is too old"),
        ("CUDA error: CUDA driver version is insufficient for CUDA runtime", "driver is too old"),
        ("CUDA error: no kernel image is available\nFor debugging", r"GTX 1080 \(.* 6\.1\)"),
        ("CUDA error: device(s) is/are busy or unavailable\nFor debugging", "busy"),
    ],
)
def test_a_gpu_that_torch_cannot_use_gets_one_line(monkeypatch, message, cause):
    def fail(device):
        raise RuntimeError(message)

    monkeypatch.setattr(devices, "_run_a_kernel", fail)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "GTX 1080")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (6, 1))
    with pytest.raises(GpuvisError, match=cause) as refusal:
        checked_device("cuda")
    assert "\n" not in str(refusal.value)


def test_lack_of_memory_is_told_from_other_errors():
    with pytest.raises(RuntimeError) as too_large:
        torch.empty(2**60, dtype=torch.uint8)
    assert is_out_of_memory(too_large.value)
    assert is_out_of_memory(RuntimeError("cuFFT error: CUFFT_ALLOC_FAILED"))
    assert not is_out_of_memory(RuntimeError("CUDA error: an illegal memory access"))
