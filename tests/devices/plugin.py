"""Options for testing without a GPU, and on a GPU machine that lacks some packages."""

import re

import pytest
import torch
from devices.rules import CudaRules

from benchmarks.pretend import PretendCuda

MISSING = re.compile(r"ModuleNotFoundError: No module named '(?!gpuvis|benchmarks)(\w+)")
PRETENDED = pytest.StashKey[PretendCuda]()


def pytest_addoption(parser):
    parser.addoption(
        "--pretend-cuda", action="store_true", help="run only the CUDA cases, on a pretend GPU"
    )
    parser.addoption(
        "--skip-missing", action="store_true", help="skip tests that import a missing package"
    )


def pytest_configure(config):
    if config.getoption("--pretend-cuda"):
        if torch.cuda.is_available():
            raise pytest.UsageError("there is a real GPU; hide it with CUDA_VISIBLE_DEVICES=")
        gpu = config.stash[PRETENDED] = PretendCuda().__enter__()
        config.add_cleanup(lambda: gpu.__exit__(None, None, None))


def pytest_collection_modifyitems(config, items):
    if config.getoption("--pretend-cuda"):
        config.hook.pytest_deselected(items=[item for item in items if not is_cuda_case(item)])
        items[:] = filter(is_cuda_case, items)


def is_cuda_case(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    # torch.compile would trace the pretence.
    return parameters.get("device") == "cuda" and "compile" not in item.name


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return skipped_if_missing((yield), collector)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return skipped_if_missing((yield), item)


def skipped_if_missing(report, node):
    wanted = report.failed and node.config.getoption("--skip-missing")
    if wanted and (missing := MISSING.search(report.longreprtext)):
        report.outcome, report.longrepr = "skipped", (str(node.path), 1, f"needs {missing[1]}")
    return report


@pytest.fixture(scope="module")
def cuda():
    """The GPU, or a pretend one where there is none."""
    if torch.cuda.is_available():
        yield torch.device("cuda")
    else:
        with PretendCuda():
            yield torch.device("cuda")


@pytest.fixture(autouse=True)
def cuda_rules(request):
    """With `--pretend-cuda`, every test also keeps to `CudaRules`."""
    if PRETENDED in request.config.stash:
        meter = request.config.stash[PRETENDED].meter
        with CudaRules(applies=lambda: meter.active):
            yield
    else:
        yield
