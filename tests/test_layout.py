"""A package imports only the rows above it, and oracles are never imported by the product."""

import ast
from pathlib import Path

import pytest

import gpuvis

ROOT = Path(gpuvis.__file__).parent
ROWS = [
    {"errors"},
    {"io"},
    {"core"},
    {"learn"},
    {"blocks", "bases"},
    {"features"},
    {"hierarchy"},
    {"categorize"},
    {"loading", "plot", "datasets", "evaluation", "batch", "sklearn"},
    {"cli", "__main__", "__init__"},
]
ROW = {package: number for number, row in enumerate(ROWS) for package in row}
PEERS = {"cv2", "sklearn", "skimage", "faiss", "timm", "transformers", "pywt", "scipy", "kornia"}
# The file that may import a peer, and whether only inside a function.
EXTRAS = {
    "cv2": ("features/keypoints.py", True),
    "transformers": ("categorize/compare/embedding.py", True),
    "sklearn": ("sklearn.py", False),
}


def imports(node, called=False):
    """Each imported module, and whether that happens only when a function is called."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ImportFrom):
            yield child.module, called
        elif isinstance(child, ast.Import):
            yield from ((alias.name, called) for alias in child.names)
        else:
            yield from imports(child, called or isinstance(child, ast.FunctionDef))


@pytest.mark.parametrize("package", sorted(ROW))
def test_import_order(package):
    files = [*ROOT.glob(f"{package}.py"), *ROOT.glob(f"{package}/**/*.py")]
    assert files
    for file in files:
        for module, called in imports(ast.parse(file.read_text(encoding="utf-8"))):
            top, other = [*module.split("."), ""][:2]
            name = file.relative_to(ROOT).as_posix()
            allowed = EXTRAS.get(top) in ((name, called), (name, False))
            assert top not in PEERS or allowed, f"{file} imports {module}"
            if top == "gpuvis" and other and not (other == "plot" and called):
                assert ROW[other] <= ROW[package], f"{file} imports {module}"


def test_every_public_name_loads():
    assert all(callable(getattr(gpuvis, name)) for name in gpuvis.__all__)
