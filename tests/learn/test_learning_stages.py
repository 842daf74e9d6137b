import pytest
import torch

import gpuvis as gv
from gpuvis.core.counting import OperationCount
from gpuvis.learn import PCA, FastICA, KMeans

STAGES = [lambda: KMeans(4, "zncc"), lambda: PCA(4, whiten=True), lambda: FastICA(4)]


def rows(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("make", STAGES)
@pytest.mark.parametrize("shape", [(60, 9), (2, 60, 9)])
def test_a_loaded_stage_answers_the_same(tmp_path, make, shape):
    model = make().fit(rows(*shape))
    model.save(tmp_path / "model.safetensors")
    assert gv.load(tmp_path / "model.safetensors")(rows(*shape)).equal(model(rows(*shape)))


@pytest.mark.parametrize("make", STAGES)
@pytest.mark.parametrize("shape", [(2, 60, 9), (5000, 9), (20, 300)])
def test_every_tensor_is_made_on_the_stages_device(make, shape):
    model, x = make(), rows(*shape)
    expected = model.fit(x)(x)
    with torch.device("meta"):
        found = model.fit(x)(x)
    assert found.equal(expected)


@pytest.mark.parametrize("make", STAGES)
def test_more_problems_take_no_more_operations(make):
    def operations(count):
        with OperationCount() as counted:
            make().fit(rows(1, 30, 9).repeat(count, 1, 1))
        return counted.operations

    assert operations(64) <= operations(8)


@pytest.mark.parametrize("make", STAGES)
def test_input_is_left_alone_and_no_rows_give_no_answers(make):
    x = rows(60, 9).requires_grad_()
    model = make().fit(x)
    assert x.equal(rows(60, 9))
    assert len(model(x[:0])) == 0


@pytest.mark.parametrize("make", STAGES)
def test_plots_show_each_component(make):
    model = make().fit(rows(60, 12))
    assert sum(len(axes.images) for axes in model.plot((3, 2, 2)).axes) == 4
    assert sum(len(axes.lines) for axes in model.plot().axes) >= 4
    with pytest.raises(gv.GpuvisError, match="12 values"):
        model.plot((5, 5))
