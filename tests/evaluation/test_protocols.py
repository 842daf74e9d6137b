from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuvis.datasets import Sample
from gpuvis.errors import GpuvisError
from gpuvis.evaluation import Settings
from gpuvis.evaluation.protocols import plan, wanted_views


def samples_of(objects_per_category, views=("",)):
    return [
        Sample("", None, f"c{category}", f"c{category}/{number}", f"{category}/{number}/{i}", view)
        for category, count in enumerate(objects_per_category)
        for number in range(count)
        for i, view in enumerate(views)
    ]


def objects(samples):
    return {sample.object for sample in samples}


sizes = st.lists(st.integers(1, 25), min_size=1, max_size=4).map(lambda counts: [*counts, 6])
protocols = st.sampled_from(
    [{}, {"prototypes": 3}, {"protocol": "paper"}, {"protocol": "leave-one-out"}]
)


@given(sizes, protocols, st.sampled_from([("",), ("", ""), ("a", "b")]), st.integers(2, 12))
def test_no_object_is_on_both_sides_and_every_category_has_a_prototype(sizes, chosen, views, turns):
    for trial in plan(samples_of(sizes, views), Settings(trials=turns, **chosen)):
        assert trial.queries
        assert not objects(trial.queries) & objects(trial.prototypes + trial.codebook)
        assert len({sample.label for sample in trial.prototypes}) == len(sizes)


@given(sizes, st.integers(2, 12))
def test_leave_one_out_asks_once_about_every_image_that_has_a_peer(sizes, turns):
    samples = samples_of(sizes, ("a", "b"))
    trials = plan(samples, Settings("leave-one-out", trials=turns))
    asked = Counter(sample for trial in trials for sample in trial.queries)
    assert asked == {sample: 1 for sample in samples if sizes[int(sample.label[1:])] > 1}


def test_each_object_is_the_prototype_once_in_each_view():
    trials = plan(samples_of([4, 4], ("a", "b")), Settings())
    assert [[(s.object, s.view) for s in trial.prototypes] for trial in trials] == [
        [(f"c0/{number}", view), (f"c1/{number}", view)] for view in "ab" for number in range(4)
    ]
    assert [len(trial.queries) for trial in trials] == [6] * 8


def test_the_papers_codebook_objects_are_not_tested():
    trial = plan(samples_of([10, 10]), Settings("paper"))[9]
    assert objects(trial.codebook) == {"c0/0", "c0/1", "c1/0", "c1/1"}
    assert len(trial.queries) == 14


def test_the_side_view_is_the_default_only_with_few_prototypes():
    samples = samples_of([2, 2], ("045-000", "090-000"))
    assert {sample.view for sample in wanted_views(samples, Settings())} == {"090-000"}
    assert wanted_views(samples, Settings("leave-one-out")) == samples
    assert wanted_views(samples, Settings(views="all")) == samples


@pytest.mark.parametrize(
    ("sizes", "chosen", "message"),
    [
        ([5], {}, "fewer than two categories"),
        ([1, 1], {}, "has the 2 objects"),
        ([3, 3], {"protocol": "paper"}, "has the 4 objects"),
        ([3, 3], {"protocol": "loo"}, "leave-one-out"),
        ([3, 3], {"trials": 0}, "use 1 or more"),
        ([3, 3], {"protocol": "paper", "prototypes": 2}, "takes no number"),
        ([3, 3], {"tabletop": True, "clutter": "scenes"}, "choose one"),
        ([3, 3], {"change_prototypes": True}, "needs a change"),
    ],
)
def test_impossible_plans_are_refused(sizes, chosen, message):
    with pytest.raises(GpuvisError, match=message):
        plan(samples_of(sizes), Settings(**chosen))


@given(protocols)
def test_an_example_is_a_prototype_in_every_trial(chosen):
    first, *others = samples_of([6, 6])
    example = replace(first, example=True)
    for trial in plan([*others, example], Settings(**chosen)):
        assert example in trial.prototypes
