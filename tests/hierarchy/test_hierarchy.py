import pytest
import torch

import gpuvis as gv
from gpuvis.core.counting import OperationCount
from gpuvis.errors import GpuvisError, NotFittedError
from gpuvis.hierarchy import ConceptualSpace, Hierarchy, Poses, SynchronousMatcher
from gpuvis.hierarchy import hierarchy as module


def assert_same_counts(first, second):
    """CUDA picks kernels by the batch's size, and their rounding can tip a few matches."""
    share = (first == second).all(-1).float().mean()
    assert share >= (0.75 if first.is_cuda else 1)


def test_a_turned_prototype_has_most_top_matches_with_itself(hierarchy, prototypes):
    counts = hierarchy(prototypes.rot90(1, (2, 3))).counts
    assert counts.shape == (8, 8, 5)
    assert (counts[..., -1].argmax(1).cpu() == torch.arange(8)).sum() >= 7


def test_mirroring_the_prototype_equals_mirroring_the_image(hierarchy, prototypes):
    own = torch.arange(8)[:, None].expand(8, 2)
    matches = hierarchy(prototypes.flip(3), own, torch.tensor([False, True]).expand(8, 2))
    direct = hierarchy(prototypes, own).counts[:, 0, 1].sum()
    plain, mirrored = matches.counts[..., 1].sum(0)
    assert mirrored > max(1.2 * plain, 0.5 * direct)
    trace = matches.pair(0, 1)
    best = trace.levels[2]
    assert trace.mirrored
    assert (95 - best.prototype_xy[0, 0]).item() == pytest.approx(best.image_xy[0, 0].item(), abs=2)


def test_results_are_the_same_alone_batched_and_reordered(hierarchy, others):
    candidates = torch.tensor([[b, (b + 3) % 8, b] for b in range(8)])
    mirrored = torch.tensor([False, False, True]).expand(8, 3)
    together = hierarchy(others, candidates, mirrored)
    alone = hierarchy(others, candidates, mirrored, batch_size=1)
    backwards = hierarchy(others.flip(0), candidates.flip(0, 1), mirrored.flip(1))
    single = hierarchy(others[2:3], candidates[2:3, :1])
    assert together.counts[:, 0, 1].min() > 0
    assert_same_counts(together.counts, alone.counts)
    assert_same_counts(together.counts, backwards.counts.flip(0, 1))
    assert torch.equal(together.counts[2, 0], single.counts[0, 0])
    assert torch.allclose(Poses()(together)[0][2, 0], Poses()(single)[0][0, 0], atol=1e-2)


def test_many_candidates_are_matched_in_parts(fast, others, monkeypatch):
    whole = fast(others[:2])
    monkeypatch.setattr(module.Hierarchy, "_chunk_size", lambda *_: 3)
    parts = fast(others[:2])
    assert torch.equal(parts.counts, whole.counts)
    assert torch.equal(parts.coverage, whole.coverage)


def test_adding_prototypes_equals_fitting_them_together(fast, prototypes, others, device):
    grown = Hierarchy().to(device).fit(prototypes[:1]).add(prototypes[1:5]).add(prototypes[5:])
    assert torch.equal(grown.words, fast.words)
    assert_same_counts(grown(others).counts, fast(others).counts)


def test_extra_images_change_only_the_codebooks_that_use_them(fast, prototypes, others, device):
    uses = torch.zeros(8, 3, dtype=torch.bool)
    uses[1, :2] = uses[4, 2] = True
    taught = Hierarchy().to(device).fit(prototypes, (others[:3], uses))
    change = (taught.codebook.components - fast.codebook.components).abs().amax((1, 2, 3))
    assert (change > 1e-3).nonzero()[:, 0].tolist() == [1, 4]


def test_a_saved_hierarchy_gives_the_same_matches(hierarchy, others, tmp_path, device):
    hierarchy.save(tmp_path / "h.safetensors")
    loaded = gv.load(tmp_path / "h.safetensors").to(device)
    assert repr(loaded) == repr(hierarchy)
    assert torch.equal(loaded(others[:2]).counts, hierarchy(others[:2]).counts)


def test_a_match_is_traced_to_its_features_and_regions(paper, others):
    trace = paper(others[:1]).pair(0, 0)
    assert len(trace.prototype) < len(trace.prototype_regions) == paper.region_counts[0]
    assert torch.equal(trace.prototype.xy, paper.features(0).xy)
    for number, level in enumerate(trace.levels, 1):
        assert 0 < len(level) <= trace.counts[number - 1]
        assert level.image_leaves.shape == (len(level), 2**number)
        words = trace.prototype.word[level.prototype_leaves], trace.image.word[level.image_leaves]
        assert torch.equal(*words)
        assert torch.allclose(trace.image.xy[level.image_leaves].mean(1), level.image_xy, atol=1e-3)
    _, regions = trace.regions(3, 0)
    assert set(regions.feature.tolist()) == set(trace.level(3).image_leaves[0].tolist())
    assert len(trace.records()) == sum(len(level) for level in trace.levels)


def test_trace_searches_more_widely_than_a_call(fast, others):
    narrow, wide = fast(others[:1]).pair(0, 0), fast.trace(others[0], 0)
    assert all(many > few for many, few in zip(wide.counts, narrow.counts, strict=True))
    assert fast.matcher.beam == SynchronousMatcher().beam


@pytest.mark.parametrize("build", [Hierarchy, Hierarchy.paper])
def test_blank_pictures_match_nothing(build, prototypes, device):
    canvases = torch.cat([prototypes[:1], torch.zeros(1, 1, 96, 96)])
    hierarchy = build().to(device).fit(canvases)
    matches = hierarchy(canvases)
    maps, votes = Poses()(matches)
    assert hierarchy.region_counts[1] == matches.region_counts[1] == 0
    for found in (matches.counts.sum(2), matches.coverage, votes.sum(2)):
        assert (found > 0).tolist() == [[True, False], [False, False]]
    assert torch.equal(maps[1].cpu(), torch.eye(2, 3).expand(2, 2, 2, 3))
    assert matches.pair(1, 1).records() == []


@pytest.mark.parametrize("levels", [1, 7])
def test_any_number_of_levels_and_any_canvas(levels, prototypes, device):
    matcher = SynchronousMatcher(levels, partners=8, beam=100, matches=1, growth=0.22)
    hierarchy = Hierarchy(space=ConceptualSpace(learned=False), matcher=matcher).to(device)
    canvas = (prototypes[:1, :, 4:-4].expand(1, 3, -1, -1) * 255).byte()
    matches = hierarchy.fit(canvas)(canvas)
    assert matches.counts.shape == (1, 1, levels)
    assert matches.counts.min() > 0
    assert Poses()(matches)[1].max() > 0


def test_every_tensor_is_made_on_the_stage_s_device(prototypes):
    with torch.device("meta"):
        for hierarchy in (Hierarchy, Hierarchy.paper):
            with torch.device("cpu"):
                hierarchy = hierarchy()
            matches = hierarchy.fit(
                prototypes[:2], (prototypes[2:4], prototypes[:2, 0, 0, :2] == 0)
            )(prototypes[:2])
            assert Poses()(matches)[1].min() >= 0
            assert matches.coverage.max() > 0
            assert len(hierarchy.trace(prototypes[0], 0).regions(1, 0)[0]) > 0


def test_operations_do_not_grow_with_the_batch(fast, others):
    def counted(images, each):
        with OperationCount() as count:
            Poses()(fast(others.repeat(images // 8, 1, 1, 1), torch.zeros(images, each).long()))
        return count.operations, count.syncs

    counted(8, 2)  # fills the caches of kernels
    few, many = counted(8, 2), counted(64, 4)
    assert many[0] <= few[0] <= 1800
    assert many[1] <= few[1] <= 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.zeros(96, 96),), "canvases"),
        ((torch.zeros(0, 1, 96, 96),), "at least one"),
        ((torch.full((1, 1, 96, 96), torch.nan),), "NaN"),
        ((torch.zeros(1, 1, 96, 96), torch.tensor([[8]])), "from 0 to 7"),
        ((torch.zeros(1, 1, 96, 96), torch.tensor([[-1]])), "from 0 to 7"),
        ((torch.zeros(1, 1, 96, 96), torch.tensor([0, 1])), "a row for each image"),
    ],
)
def test_bad_input_gets_a_message(fast, arguments, message):
    with pytest.raises(GpuvisError, match=message):
        fast(*arguments)


def test_a_failed_fit_loses_nothing(prototypes):
    with pytest.raises(NotFittedError):
        Hierarchy()(prototypes)
    hierarchy = Hierarchy().fit(prototypes[:2])
    with pytest.raises(GpuvisError, match="a row for each prototype"):
        hierarchy.fit(prototypes[:1], (prototypes, torch.ones(3, 3, dtype=torch.bool)))
    assert len(hierarchy.region_counts) == len(hierarchy.codebook.components) == 2
