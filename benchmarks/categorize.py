"""The categorizer beside the nearest prototype in a pretrained network's embedding."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import gpuvis as gv
from benchmarks.harness import Row, Setup, Side, case, threaded
from benchmarks.pictures import on_device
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
    repeats, step = setup.size(1, cuda=CUDA_REPEATS, trial=1), setup.size(1, trial=20)
    asked = [file for number, file in enumerate(files) if number % 10][::step] * repeats
    quality = right([label for number, label in enumerate(labels) if number % 10][::step] * repeats)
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
    step = setup.size(1, trial=10)
    for kind, (paths, truth) in sets.items():
        known, asked = (
            (paths[::10], truth[::10]),
            [p for n, p in enumerate(paths) if n % 10][::step],
        )
        quality = right([label for number, label in enumerate(truth) if number % 10][::step])
        model = gv.Categorizer().to(setup.device).fit(*known)
        resnet = nearest_prototype("resnet18", setup, *known)
        yield Row(
            f"`Categorizer`, {len(asked)} files of {kind}, no masks",
            Side(lambda model=model, asked=asked: model(asked).labels, quality=quality),
            Side(lambda resnet=resnet, asked=asked: resnet(asked), "ResNet-18", quality),
        )


@case
def categorizer_scaling(setup: Setup) -> Iterator[Row]:
    few, many = demo_pictures(1), demo_pictures(setup.size(125, trial=2))
    pictures, truth = demo_pictures(setup.size(8, trial=1), seed=1)
    small, large = (gv.Categorizer().to(setup.device) for _ in range(2))
    yield Row("`Categorizer.fit`, 8 prototypes", Side(lambda: small.fit(*few)))
    yield Row(f"`Categorizer.fit`, {len(many[0]):,} prototypes", Side(lambda: large.fit(*many)))

    batch, repeats = on_device(pictures, setup.device), setup.size(10, cuda=160, trial=2)
    more = batch.repeat(repeats, 1, 1, 1)
    for model, images, times in ((small, batch, 1), (small, more, repeats), (large, batch, 1)):
        yield Row(
            f"`Categorizer`, {len(images):,} images as a tensor, {len(model.labels):,} prototypes",
            Side(lambda m=model, x=images: m(x).labels, quality=right(truth * times)),
        )
    yield Row("`explain`, one image", Side(lambda: small.explain(pictures[0])))


@case
def collections(setup: Setup) -> Iterator[Row]:
    """The calls that compare images with each other, and `fit` where it has to find the masks."""
    known = demo_pictures(setup.size(3, trial=1), surface=True)
    yield Row(
        f"`Categorizer.fit`, {len(known[0])} prototypes on a surface",
        Side(lambda: gv.Categorizer().to(setup.device).fit(*known)),
    )
    fitted = gv.Categorizer().to(setup.device).fit(*demo_pictures())
    unfitted = gv.Categorizer().to(setup.device)
    for per_category in (setup.size(8, trial=1), setup.size(80, trial=2)):
        pictures, truth = demo_pictures(per_category, seed=1)
        batch = on_device(pictures, setup.device)

        def covered(picks: list[int], truth: list[str] = truth) -> str:
            return f"{len({truth[pick] for pick in picks})} of 8 categories"

        yield Row(
            f"`propagate`, {len(batch)} images",
            Side(lambda batch=batch: fitted.propagate(batch).labels, quality=right(truth)),
        )
        yield Row(
            f"`suggest`, 8 of {len(batch)} images",
            Side(partial(unfitted.suggest, batch, 8), quality=covered),
        )
