import cmath

import pytest
import torch
import torch.nn.functional as F

from gpuvis.hierarchy import Poses

RING = torch.tensor([[47.5 + x, 47.5 + y, 1] for x, y in [(20, 0), (0, 20), (-20, 0), (0, -20)]]).T


def moved(canvases, scale, angle, mirrored):
    """The canvases under a similarity near their centre, and that (2, 3) map in pixels."""
    turn, sign = cmath.rect(scale, angle), -1 if mirrored else 1
    linear = torch.tensor([[turn.real * sign, -turn.imag], [turn.imag * sign, turn.real]])
    shift = torch.tensor([[4.0], [-3.0]])
    back = torch.cat([linear.inverse(), -linear.inverse() @ shift / 48], 1)
    grid = F.affine_grid(back.expand(len(canvases), 2, 3), canvases.shape, align_corners=False)
    pose = torch.cat([linear, 47.5 + shift - 47.5 * linear.sum(1, keepdim=True)], 1)
    return F.grid_sample(canvases, grid, align_corners=False), pose


def errors(hierarchy, canvases, pose, mirrored):
    """(8,) pixels between the true pose and the nearest proposal, and the (8, 2) votes."""
    own = torch.arange(8)[:, None]
    maps, votes = Poses()(hierarchy(canvases, own, torch.full_like(own, mirrored).bool()))
    assert ((maps[..., :2].det() < 0) == mirrored)[votes > 0].all()
    return ((maps[:, 0].cpu() - pose) @ RING).norm(dim=2).mean(2).amin(1), votes[:, 0]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize(("scale", "angle"), [(1, 0), (0.8, 2.0), (1.1, -0.7)])
def test_the_true_pose_is_proposed(fast, prototypes, scale, angle, mirrored):
    error, votes = errors(fast, *moved(prototypes, scale, angle, mirrored), mirrored)
    assert error.median() < 1.5
    assert (error < 4).sum() >= 7
    assert (votes[:, 0] >= votes[:, 1]).all()
    assert 0 < votes[:, 0].min() <= votes.max() <= 1


def test_the_pose_of_a_half_hidden_object_is_proposed(fast, prototypes):
    canvases, pose = moved(prototypes * (torch.arange(96) > 42), 1.1, 1.0, False)
    assert (errors(fast, canvases, pose, False)[0] < 4).sum() >= 6


def test_poses_of_one_pair_lie_apart(fast, others):
    maps, votes = Poses(count=3, refinements=0)(fast(others, torch.arange(8)[:, None]))
    gaps = ((maps - maps.roll(1, 2)).cpu() @ RING).norm(dim=3).mean(3)
    assert votes.min() > 0
    assert gaps.min() > 3
