"""The matcher against the paper's algorithm in plain loops, with descriptors as nested tuples."""

import cmath
import math
from collections import Counter
from itertools import permutations
from typing import NamedTuple

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gpuvis.hierarchy import ConceptualSpace, Matches, SynchronousMatcher
from gpuvis.hierarchy.beams import FILLER, least
from gpuvis.hierarchy.binding import H0, bind, relation
from gpuvis.hierarchy.matcher import FIELD_SLACK


class Feature(NamedTuple):
    at: complex
    radius: float
    direction: complex
    descriptor: object
    leaves: tuple


def distance(a, b):
    return 2 * abs(b.at - a.at) / (a.radius + b.radius)


def bound(a, b, growth, centres, steps):
    line = (b.at - a.at) / abs(b.at - a.at)
    angles = [cmath.phase(part.direction / line) for part in (a, b)]
    values = [math.log(1 + a.radius / b.radius), math.log(1 + distance(a, b)), *map(abs, angles)]
    bins = [round((v - c) / s) for v, c, s in zip(values, centres, steps, strict=True)]
    geometry = (*bins, angles[0] >= 0, angles[1] >= 0)
    radius = growth * (abs(b.at - a.at) + a.radius + b.radius)
    descriptor = (geometry, a.descriptor, b.descriptor)
    return Feature((a.at + b.at) / 2, radius, line, descriptor, a.leaves + b.leaves)


def loop_matches(mine, theirs, matcher, space):
    """For each level, the set of (prototype leaves, image leaves)."""
    inner, preferred, outer = matcher.field
    for centres, steps in zip(space.centres[0].tolist(), space.steps[0].tolist(), strict=True):
        pairs = []
        for a in mine:
            near = [b for b in mine if b.radius < a.radius and inner <= distance(a, b) <= outer]
            costs = {
                b: abs(distance(a, b) - preferred) + math.log(a.radius / b.radius) for b in near
            }
            pairs += [(a, b) for b in sorted(near, key=costs.get)[: matcher.partners]]
        mine = [bound(a, b, matcher.growth, centres, steps) for a, b in pairs]
        theirs = [
            bound(a, b, matcher.growth, centres, steps)
            for a, b in permutations(theirs, 2)
            if inner / FIELD_SLACK <= distance(a, b) <= outer * FIELD_SLACK
        ]
        matches = [(a, b) for a in mine for b in theirs if a.descriptor == b.descriptor]
        mine, theirs = (list(dict.fromkeys(pair[side] for pair in matches)) for side in (0, 1))
        yield {(a.leaves, b.leaves) for a, b in matches}


def scattered(seed, count=12):
    """Random features, and the same turned, enlarged, jittered and mixed with strangers."""
    random = torch.Generator().manual_seed(seed)

    def uniform(size):
        return torch.rand(size, generator=random).tolist()

    def features():
        return [
            (complex(x, y) * 40, 3 + 3 * size, cmath.rect(1, math.tau * angle), int(4 * word))
            for x, y, size, angle, word in uniform((count, 5))
        ]

    mine, turn = features(), cmath.rect(1.4, seed)
    theirs = [
        (at * turn + complex(x, y), radius * abs(turn), direction * turn / abs(turn), word)
        for (at, radius, direction, word), (x, y) in zip(mine, uniform((count, 2)), strict=True)
    ]
    sides = mine, features()[:6] + theirs[::-1]
    return [[Feature(*row, (leaf,)) for leaf, row in enumerate(side)] for side in sides]


def padded(features, device, fillers=3):
    rows = [(f.at.real, f.at.imag, f.radius, f.direction.real, f.direction.imag) for f in features]
    geometry = torch.tensor(rows + rows[:fillers], device=device).T[None]
    words = torch.tensor([[f.descriptor for f in features] + [-1] * fillers], device=device)
    return H0.ungrouped(geometry, words)


def run(matcher, mine, theirs, device, learned=True):
    prototype, image = padded(mine, device), padded(theirs, device)
    space = (
        ConceptualSpace(learned, deviations=(3, 3, 1.2))
        .to(device)
        .fit(*matcher.bind_alone(prototype))
    )
    zero = torch.zeros(1, dtype=torch.long, device=device)
    levels = tuple(matcher(prototype, image, space, zero))
    return Matches(zero[None].bool(), zero, prototype, image, levels), space


def leaf_pairs(level):
    sides = (map(tuple, leaves.tolist()) for leaves in (level.prototype_leaves, level.image_leaves))
    return list(zip(*sides, strict=True))


@pytest.mark.parametrize("learned", [True, False])
@pytest.mark.parametrize("seed", range(6))
def test_finds_exactly_the_matches_of_the_loops(seed, learned, device, monkeypatch):
    # Random sizes never tie, but some come near enough for the tie-break to reorder them.
    monkeypatch.setattr("gpuvis.hierarchy.matcher.TIE_BREAK", 0)
    matcher = SynchronousMatcher(5, 2, (0.8, 2, 6), image_partners=21, beam=200, matches=16)
    mine, theirs = scattered(seed)
    matches, space = run(matcher, mine, theirs, device, learned)
    trace, expected = matches.pair(0), list(loop_matches(mine, theirs, matcher, space))
    assert expected[2]
    most = max(count for level in expected for count in Counter(a for a, _ in level).values())
    assert most <= matcher.matches  # so inhibition has nothing to cut
    assert [set(leaf_pairs(level)) for level in trace.levels] == expected
    assert list(trace.counts) == [len(level) for level in expected]


def test_inhibition_keeps_the_least_residuals(device):
    mine, theirs = scattered(1, count=20)
    settings = {"levels": 1, "image_partners": 29, "matches": 6, "crowding": 0}
    every, few = (
        run(SynchronousMatcher(beam=beam, **settings), mine, theirs, device)[0].levels[0]
        for beam in (200, 5)
    )
    assert few.count == every.count > 5
    assert torch.allclose(few.residual[0, 0], every.residual[0, 0].sort().values[:5], atol=1e-6)


def test_crowding_gives_each_feature_a_composite_before_any_gets_two(device):
    mine, _ = scattered(2, count=20)
    matches, _ = run(SynchronousMatcher(levels=1, beam=10, image_partners=22), mine, mine, device)
    assert matches.levels[0].prototype_children[0, 0].unique().numel() == 10


def test_coverage_counts_the_leaves_of_the_trace(device):
    mine, theirs = scattered(3)
    matches, _ = run(SynchronousMatcher(beam=8), mine, theirs, device)
    covered = [
        len(level.prototype_leaves.unique()) + len(level.image_leaves.unique())
        for level in matches.pair(0).levels
    ]
    assert covered[1] > 0
    assert matches.coverage.item() == pytest.approx(sum(covered) / 5 / (len(mine) + len(theirs)))


def test_relation_and_composite_of_a_known_pair():
    first, second = torch.tensor([[0.0, 0, 4, 0, 1], [6, 0, 2, 0.6, -0.8]])[..., None]
    expected = [math.log(3), math.log(3), math.pi / 2, math.acos(0.6), 1]
    assert relation(first, second)[:, 0].tolist() == pytest.approx(expected)
    assert bind(first, second, 0.5)[:, 0].tolist() == [3, 0, 6, 1, 0]


@given(
    st.lists(st.sampled_from([0, 0.25, 1, 7, FILLER]), min_size=1, max_size=40), st.integers(1, 20)
)
def test_least_is_a_stable_sort(costs, count):
    chosen = least(torch.tensor(costs, dtype=torch.float32)[None, :, None], count, 1)
    assert chosen.flatten().tolist() == sorted(range(len(costs)), key=costs.__getitem__)[:count]
