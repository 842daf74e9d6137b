"""On CUDA, a call's tensors take at most a fifth of the memory that was free."""

import pytest
import torch

import gpuvis as gv
from benchmarks.pictures import KINDS, cluttered, examples
from gpuvis.datasets import demo_pictures, demo_tray

PROMISED = 0.2  # in docs/stages.md
CAPACITY = 2**29  # bytes; so few that the inputs below fill more than one chunk


@pytest.fixture
def share_taken(cuda, monkeypatch):
    """Gives the peak of a call's tensors, as a share of a GPU with only `CAPACITY` bytes free."""

    def share_taken(call):
        before = torch.cuda.memory_allocated()

        def free_and_total(device=None):
            return CAPACITY + before - torch.cuda.memory_allocated(), CAPACITY + before

        monkeypatch.setattr(torch.cuda, "mem_get_info", free_and_total)
        monkeypatch.setattr(torch.cuda, "memory_reserved", torch.cuda.memory_allocated)
        torch.cuda.reset_peak_memory_stats()
        call()
        return (torch.cuda.max_memory_allocated() - before) / CAPACITY

    return share_taken


@pytest.mark.parametrize("kind", KINDS)
def test_a_chunk_of_pictures(cuda, share_taken, kind):
    known, asked = examples(kind)
    model = gv.Categorizer().to(cuda).fit(*known)
    assert share_taken(lambda: model(asked * 2)) <= PROMISED


def test_many_verified_prototypes(cuda, share_taken):
    """A model of a thousand prototypes verifies as many for each region."""
    pictures, _ = demo_pictures(3, side=96)
    model = gv.Categorizer(verified=16).to(cuda).fit(pictures, range(len(pictures)))
    assert share_taken(lambda: model(cluttered(8))) <= PROMISED


@pytest.mark.parametrize("scene", [lambda: demo_tray(30)[0], lambda: cluttered(1, 320)[0]])
def test_a_scene(cuda, share_taken, scene):
    model, picture = gv.Categorizer().to(cuda).fit(*demo_pictures()), scene()
    assert share_taken(lambda: model.detect(picture)) <= PROMISED
