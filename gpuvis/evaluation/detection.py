"""`evaluate_detection`: finding the objects of a COCO file's pictures, and gathering the report."""

import copy
import time
from collections import Counter
from collections.abc import Callable, Sequence
from os import PathLike

import numpy as np

from gpuvis.categorize import Categorizer, Objects
from gpuvis.core.stage import describe
from gpuvis.datasets.coco import AnnotatedImage, Annotation, read_coco
from gpuvis.errors import GpuvisError, ImageError
from gpuvis.evaluation.boxes import Boxes, Comparison, overlaps
from gpuvis.evaluation.detection_report import DetectionReport
from gpuvis.evaluation.provenance import device_name
from gpuvis.evaluation.screening import (
    KNOWN_OBJECT,
    Skipped,
    prototype_files,
    prototype_test,
    unreadable,
)
from gpuvis.evaluation.settings import Settings
from gpuvis.evaluation.spelling import check_shared_labels, model_spellings
from gpuvis.io.decode import Picture

TOUCHING = 0.02  # IoU above which a neighbour would show too much in an object's prototype
EDGE = 1  # pixels; a box that comes this close to the picture's edge may hold a cut object


def evaluate_detection(
    model: Categorizer,
    path: str | PathLike[str],
    images_folder: str | PathLike[str] | None = None,
    *,
    prototypes: int = 1,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
) -> DetectionReport:
    """Measures how well `model.detect` finds, names and counts the objects of a COCO file.

    Args:
        model: a fitted one is tested as it is. An unfitted one lends its settings to a copy that
            is fitted on some of the boxes. Pictures that show a prototype are left out.
        path, images_folder: see `read_coco`.
        prototypes: boxes per category for an unfitted model.
        seed: decides which.
        progress: called with the number of pictures done and their total.
    """
    started = time.perf_counter()
    settings = Settings("model" if model.fitted else "prototypes", prototypes, seed=seed)
    images = read_coco(path, images_folder)
    if not model.fitted:
        model = copy.deepcopy(model)
        model.fit(*drawn_prototypes(model, images, prototypes, seed))
    labels = {annotation.label for image in images for annotation in image.annotations}
    respelt = model_spellings(labels, model.categories)
    check_shared_labels({respelt.get(label, label) for label in labels}, model.categories)
    sources = prototype_files(model)
    shows_prototype = prototype_test(model) if settings.protocol == "model" else None
    tested, comparisons, skipped = [], [], []
    for done, image in enumerate(images):
        if progress:
            progress(done, len(images))
        try:
            if image.path.resolve() in sources or (
                shows_prototype and any(shows_prototype(image.cut(image.annotations)))
            ):
                skipped.append(Skipped(image.name, KNOWN_OBJECT))
                continue
            picture = model.read(image.path, scene=True)
            truth = _true_boxes(image.annotations, image.scale(picture), respelt)
            comparisons.append(Comparison.of(_found_boxes(model.detect(picture)[0]), truth))
            tested.append(image)
        except ImageError as error:
            skipped.append(unreadable(image.name, image.path, error))
    if progress:
        progress(len(images), len(images))
    if not any(set(one.truth.label[~one.truth.crowd]) & {*model.categories} for one in comparisons):
        cause = f" ({skipped[0].name}: {skipped[0].reason})" if skipped else ""
        raise GpuvisError(f"{path}: no object is left to test on{cause}; give more pictures")
    return DetectionReport(
        settings=settings,
        data=str(path),
        model=describe(model),
        device=device_name(model.device),
        categories=model.categories,
        images=tested,
        comparisons=comparisons,
        skipped=skipped,
        seconds=time.perf_counter() - started,
        respelt=respelt,
    )


def drawn_prototypes(
    model: Categorizer, images: Sequence[AnnotatedImage], count: int, seed: int
) -> tuple[list[Picture], list[str]]:
    """`count` boxes of each category, from few pictures; where possible, whole and apart."""
    rng = np.random.default_rng(seed)
    shuffled = [images[at] for at in rng.permutation(len(images)).tolist()]
    wanted = Counter({a.label: count for image in images for a in image.annotations if not a.crowd})
    drawn: dict[Annotation, Picture] = {}
    for apart in (True, False):
        offers = {
            image: [a for a in _objects(image, apart, rng) if a not in drawn] for image in shuffled
        }
        while wanted.total() and offers:
            image = max(
                offers, key=lambda i: (Counter(a.label for a in offers[i]) & wanted).total()
            )
            useful = [annotation for annotation in offers.pop(image) if wanted[annotation.label]]
            if not useful:
                break
            try:
                pictures = image.cut(useful)
            except ImageError:  # it is reported when its turn as a query comes
                continue
            usable = model.has_evidence(pictures).tolist()
            for annotation, picture, good in zip(useful, pictures, usable, strict=True):
                if good and wanted[annotation.label]:
                    drawn[annotation] = picture
                    wanted[annotation.label] -= 1
    if not drawn:
        images[0].cut(images[0].annotations)  # raises the cause, if that is the pictures
        raise GpuvisError("no box shows anything that could be a prototype; check the boxes")
    return list(drawn.values()), [annotation.label for annotation in drawn]


def _objects(image: AnnotatedImage, apart: bool, rng: np.random.Generator) -> list[Annotation]:
    """Its single objects in any order; if `apart`, those that touch no other and not the edge."""
    boxes = _true_boxes(image.annotations, np.ones(4), {})
    good = ~boxes.crowd
    if apart:
        limit = np.subtract(image.size or (np.inf, np.inf), EDGE)
        good &= (boxes.box[:, :2] > EDGE - 0.5).all(1) & (boxes.box[:, 2:] < limit - 0.5).all(1)
        good &= (overlaps(boxes, boxes) > TOUCHING).sum(1) == 1
    return [image.annotations[at] for at in rng.permutation(np.flatnonzero(good))]


def _true_boxes(objects: Sequence[Annotation], scale: np.ndarray, respelt: dict[str, str]) -> Boxes:
    """COCO counts from the first pixel's corner, and gpuvis from its centre."""
    return Boxes(
        np.array([respelt.get(one.label, one.label) for one in objects], object),
        np.reshape([one.box for one in objects], (-1, 4)) * scale - 0.5,
        np.ones(len(objects), np.float32),
        np.array([one.crowd for one in objects], bool),
    )


def _found_boxes(objects: Objects) -> Boxes:
    columns = objects.take(objects.confidence.argsort(descending=True, stable=True)).numpy()
    box, crowd = columns["box"].astype(float), np.zeros(len(objects), bool)
    return Boxes(columns["label"], box, columns["confidence"], crowd)
