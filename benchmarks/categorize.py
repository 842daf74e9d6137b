"""The categorizer beside the nearest prototype in a pretrained network's embedding."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import gpuvis as gv
from benchmarks.harness import Row, Setup, Side, case, threaded
from gpuvis.core.counting import OperationCount
from gpuvis.datasets import demo_pictures

VIEWS = ("090-135", "090-315")  # of ETH-80
CUDA_REPEATS = 24  # copies of the queries that keep a GPU busy


def eth80_files(setup: Setup) -> tuple[list[Path], list[str]]:
    """RGBA PNG files of every object in each view, and their labels."""
    sources = [file for view in VIEWS for file in sorted(setup.data.glob(f"eth80/*/*-{view}.*"))]
    images = gv.Images(sources)
    files = [setup.scratch / f"{number}.png" for number in range(len(sources))]
    for number, file in enumerate(files):
        pixels = images.read(number).pixels.permute(1, 2, 0).numpy()
        Image.fromarray(pixels).save(file, compress_level=1)
    return files, [source.parent.name.rstrip("0123456789") for source in sources]


def right(truth: Sequence[str]) -> Callable[[Sequence[str | None]], str]:
    """Describes labels by the share that equals `truth`."""
    return lambda labels: f"{np.mean(np.array(labels) == np.array(truth)):.0%} right"


def nearest_prototype(
    name: str, setup: Setup, prototypes: Sequence[Path], labels: Sequence[str]
) -> Callable[[Sequence[Path]], list[str]]:
    """A peer that goes from files to labels. It is loaded in its first run, which warms it up."""

    @cache
    def network() -> Callable[[Sequence[Image.Image]], torch.Tensor]:
        from benchmarks.embeddings import Embedding

        return Embedding(name, str(setup.device))

    def embed(files: Sequence[Path]) -> torch.Tensor:
        from benchmarks.embeddings import square

        return network()(threaded(lambda file: square(Image.open(file)), files))

    known = cache(lambda: embed(prototypes))
    return lambda files: [labels[best] for best in (embed(files) @ known().T).argmax(1).tolist()]


@case
def categorize(setup: Setup) -> Iterator[Row]:
    files, labels = eth80_files(setup)
    known = files[:80:10], labels[:80:10]
    repeats = CUDA_REPEATS if setup.device.type == "cuda" else 1
    asked = [file for number, file in enumerate(files) if number % 10] * repeats
    quality = right([label for number, label in enumerate(labels) if number % 10] * repeats)
    model = gv.Categorizer().to(setup.device).fit(*known)
    ours = Side(lambda: model(asked).labels, quality=quality)
    title = f"`Categorizer`, {len(asked):,} masked PNG files, 8 prototypes"

    resnet = nearest_prototype("resnet18", setup, *known)
    yield Row(title, ours, Side(lambda: resnet(asked), "ResNet-18", quality))
    one = Side(lambda: resnet(asked[:1]), "ResNet-18")
    yield Row("`Categorizer`, one file", Side(lambda: model(asked[0]).labels), one)
    dino = nearest_prototype("dinov2", setup, *known)
    yield Row(title, ours, Side(lambda: dino(asked), "DINOv2-small", quality))


@case
def categorize_unmasked(setup: Setup) -> Iterator[Row]:
    files, labels = eth80_files(setup)
    for file in files[:80]:
        Image.open(file).convert("RGB").save(file, compress_level=1)
    photos = sorted(setup.data.glob("photos/*/*.jpg"))
    sets = {
        "objects on a plain surface": (files[:80], labels[:80]),
        "photographs": (photos[:80], [photo.parent.name for photo in photos[:80]]),
    }
    for kind, (paths, truth) in sets.items():
        known, asked = (paths[::10], truth[::10]), [p for n, p in enumerate(paths) if n % 10]
        quality = right([label for number, label in enumerate(truth) if number % 10])
        model = gv.Categorizer().to(setup.device).fit(*known)
        resnet = nearest_prototype("resnet18", setup, *known)
        yield Row(
            f"`Categorizer`, {len(asked)} files of {kind}, no masks",
            Side(lambda model=model, asked=asked: model(asked).labels, quality=quality),
            Side(lambda resnet=resnet, asked=asked: resnet(asked), "ResNet-18", quality),
        )


def on_device(pictures: Sequence[np.ndarray], device: torch.device) -> torch.Tensor:
    """(B, C, H, W) uint8."""
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2).to(device)


@case
def categorizer_scaling(setup: Setup) -> Iterator[Row]:
    few, many = demo_pictures(1), demo_pictures(125)
    pictures, truth = demo_pictures(8, seed=1)
    small, large = (gv.Categorizer().to(setup.device) for _ in range(2))
    yield Row("`Categorizer.fit`, 8 prototypes", Side(lambda: small.fit(*few)))
    yield Row("`Categorizer.fit`, 1,000 prototypes", Side(lambda: large.fit(*many)))

    batch, repeats = on_device(pictures, setup.device), 160 if setup.device.type == "cuda" else 10
    more = batch.repeat(repeats, 1, 1, 1)
    for model, images, times in ((small, batch, 1), (small, more, repeats), (large, batch, 1)):
        yield Row(
            f"`Categorizer`, {len(images):,} images as a tensor, {len(model.labels):,} prototypes",
            Side(lambda m=model, x=images: m(x).labels, quality=right(truth * times)),
        )
    yield Row("`explain`, one image", Side(lambda: small.explain(pictures[0])))
    yield Row(
        "`propagate`, 64 images", Side(lambda: small.propagate(batch).labels, quality=right(truth))
    )


@case
def categorizer_launches(setup: Setup) -> Iterator[Row]:
    """What a GPU would have to launch and wait for, for one chunk."""
    from skimage.data import astronaut

    photograph, (known, labels) = astronaut()[::2, ::2], demo_pictures(1)
    on_surface = demo_pictures(4, seed=1, surface=True)[0]
    usual = gv.Categorizer().to(setup.device).fit(known, labels)
    mixed = gv.Categorizer().to(setup.device)
    mixed.fit([*known[:6], on_surface[-1], photograph], [*labels[:6], labels[-1], "photograph"])
    kinds = {
        "masked": (usual, demo_pictures(4, seed=1)[0]),
        "on a plain surface": (usual, on_surface),
        "cluttered": (usual, [photograph] * 32),
        "and prototypes of every kind": (mixed, on_surface[:16] + [photograph] * 16),
    }

    def launches(run: Callable[[], object]) -> str:
        with OperationCount() as count:
            run()
        return f"{count.operations:,} operations, {count.syncs} syncs"

    for kind, (model, pictures) in kinds.items():
        run = partial(model, on_device(pictures, setup.device), batch_size=len(pictures))
        side = Side(run, quality=lambda _, run=run: launches(run))
        yield Row(f"`Categorizer`, one chunk of 32 images, {kind}", side)


@case
def agreement_with_the_cpu(setup: Setup) -> Iterator[Row]:
    if setup.device.type == "cpu":
        return
    files = sorted(setup.data.glob("eth80/*/*-*.*"))
    known = sorted(setup.data.glob("eth80/*/*-090-000.*"))[::10]
    labels = [file.parent.name.rstrip("0123456789") for file in known]
    expected = gv.Categorizer().fit(known, labels)(files).labels
    model = gv.Categorizer().to(setup.device).fit(known, labels)

    def same(found: list[str | None]) -> str:
        return f"{np.mean(np.array(found) == np.array(expected)):.1%} as on the CPU"

    yield Row(
        f"`Categorizer`, {len(files):,} ETH-80 files",
        Side(lambda: model(files).labels, quality=same),
    )
