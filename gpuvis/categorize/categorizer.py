"""`Categorizer`: the main job, put together from stages."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, Literal, Self, get_args

import torch
from torch import Tensor, nn

from gpuvis.categorize.colour import ColourHistogram
from gpuvis.categorize.comparison import Comparison, compare, doubted, without_chance
from gpuvis.categorize.explanation import Explanation, explained
from gpuvis.categorize.feature_map import OrientationMap
from gpuvis.categorize.framing import Frames, Framing, intensity, straight
from gpuvis.categorize.invariance import Invariance
from gpuvis.categorize.lookalikes import LOOKALIKE, Lookalike, lookalikes
from gpuvis.categorize.masking import SurfaceMask
from gpuvis.categorize.network import MAX_IMAGES, Collection, Propagation
from gpuvis.categorize.occlusion import Occlusion
from gpuvis.categorize.parts import Parts
from gpuvis.categorize.prototypes import Prototypes, quantized
from gpuvis.categorize.result import Result, category_scores
from gpuvis.categorize.rotation_search import RotationSearch
from gpuvis.categorize.scene_search import SceneSearch
from gpuvis.categorize.tally import decided_by_hierarchy, tally
from gpuvis.categorize.verification import BlockVerifier
from gpuvis.categorize.views import Views, squared
from gpuvis.core.device import chunk_size
from gpuvis.core.images import Images, ImagesLike
from gpuvis.core.stage import Stage, describe
from gpuvis.errors import GpuvisError
from gpuvis.hierarchy import Hierarchy, Poses
from gpuvis.io.decode import ImageLike, Picture, read_picture

Decision = Literal["verified", "count", "coverage"]

DEFAULT: Any = ...  # in place of a stage for which None means "leave it out"
LEARNING_STAGES = ("framing", "features", "colour", "rotation_search")  # shape what is kept
VERIFIED_PER_LINK = 2  # images that are verified as neighbours, for each one that is linked
BYTES_PER_VIEW_PIXEL = 32  # on a CPU; CUDA must hold all temporaries of masking, three times that
CPU_IMAGES = 64  # per chunk; the hierarchy's many small operations need this many to pay
BYTES_PER_IMAGE = 2**23  # at the peak of a chunk on CUDA


class Categorizer(Stage):
    """Gives each image the label of the prototype that it matches best.

    Args:
        mirror, rotation, size: True where that change does not matter. False makes it count.
        min_score: an image that scores less gets no label.
        decision: "verified" by block matching, or by the hierarchy alone: the "count" of matches
            on its top level, or their "coverage" of both images.
        verified: prototypes that are verified for each image, of up to 8. With more, this grows
            with the cube root of their number.
        traced: how many of these the hierarchy matches too, to propose further poses.
        searched: False verifies only the hierarchy's poses of masked objects, not the rotation
            search's too.
        framing, ..., propagation: stages in place of the defaults. `masking` and `hierarchy` may
            be None.
    """

    def __init__(
        self,
        *,
        mirror: bool = True,
        rotation: bool = True,
        size: bool = True,
        min_score: float = 0.0,
        decision: Decision = "verified",
        verified: int = 4,
        traced: int = 2,
        searched: bool = True,
        framing: Framing | None = None,
        masking: nn.Module | None = DEFAULT,
        features: nn.Module | None = None,
        colour: ColourHistogram | None = None,
        occlusion: Occlusion | None = None,
        rotation_search: RotationSearch | None = None,
        scene_search: SceneSearch | None = None,
        hierarchy: Hierarchy | None = DEFAULT,
        poses: Poses | None = None,
        verifier: BlockVerifier | None = None,
        propagation: Propagation | None = None,
    ) -> None:
        super().__init__()
        if decision not in get_args(Decision):
            raise GpuvisError(f"unknown decision {decision!r}; use {', '.join(get_args(Decision))}")
        if decision != "verified" and (hierarchy is None or not (rotation and size)):
            raise GpuvisError(
                f"the decision {decision!r} needs a hierarchy, and rotation and size cannot count "
                "in it; use the default decision"
            )
        if verified < 1 or traced < 0:
            raise GpuvisError("`verified` must be 1 or more, and `traced` 0 or more")
        self.mirror, self.rotation, self.size = mirror, rotation, size
        self.min_score = _checked_score(min_score)
        self.decision, self.verified, self.traced = decision, verified, traced
        self.searched = searched
        self.framing = framing or Framing()
        self.masking = SurfaceMask() if masking is DEFAULT else masking
        self.features = OrientationMap() if features is None else features
        self.colour = colour or ColourHistogram()
        self.occlusion = occlusion or Occlusion()
        self.rotation_search = rotation_search or RotationSearch()
        self.scene_search = scene_search or SceneSearch()
        self.hierarchy = Hierarchy() if hierarchy is DEFAULT else hierarchy
        self.poses = poses or Poses()
        self.verifier = verifier or BlockVerifier()
        self.propagation = propagation or Propagation()
        self.prototypes = Prototypes()
        self._note_stages()

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        """The paper as written: grey values, every prototype tried, decided by the H5 count."""
        paper = {"mirror": False, "masking": None, "hierarchy": Hierarchy.paper()}
        return cls(**{"decision": "count", **paper, **settings})

    @property
    def fitted(self) -> bool:
        return len(self.prototypes) > 0

    @property
    def labels(self) -> list[str]:
        """The label of each prototype."""
        return list(self.prototypes.labels)

    @property
    def names(self) -> list[str]:
        """The file of each prototype, or ""."""
        return list(self.prototypes.names)

    @property
    def masked(self) -> list[bool]:
        """Whether each prototype has a mask. The background of one without is matched too."""
        return self.prototypes.masked.tolist()

    @property
    def categories(self) -> list[str]:
        """The distinct labels, sorted."""
        return sorted(set(self.prototypes.labels))

    def fit(
        self,
        prototypes: ImagesLike,
        labels: Iterable[object] | None = None,
        *,
        codebook_images: Mapping[str, ImagesLike] | None = None,
    ) -> Self:
        """Learns the prototypes, in place of any earlier ones. On an error nothing changes.

        Args:
            prototypes: one image or more for each category.
            labels: one for each; by default from `folder/<label>/*` or `folder/<label>.png`.
            codebook_images: for some labels, more images from which to learn their codebooks.
        """
        with self.restored_on_error():
            self.clear()
            self.prototypes.clear()
            return self.add(prototypes, labels, codebook_images=codebook_images)

    @torch.no_grad()
    def add(
        self,
        prototypes: ImagesLike,
        labels: Iterable[object] | None = None,
        *,
        codebook_images: Mapping[str, ImagesLike] | None = None,
    ) -> Self:
        """As `fit`, but keeps the earlier prototypes as they are."""
        if not self.fitted:
            self._note_stages()
        parts, images = self._parts(), Images(prototypes)
        texts, names, frames = images.labelled(labels), images.names, self._all_frames(images)
        usable = frames.evidence
        with self.restored_on_error():
            if self.hierarchy is not None:
                extra = self._codebook_canvases(codebook_images or {}, texts)
                self.hierarchy.add(intensity(frames.canvas, frames.masked), extra)
                usable = usable & (self.hierarchy.region_counts[len(self.prototypes) :] > 0)
            for at in (~usable).nonzero()[:1, 0].tolist():
                raise GpuvisError(
                    f"the prototype {names[at] or at} of {texts[at]!r} has no regions: it is "
                    "blank, noise or masked away; use a picture that shows the object"
                )
            self.prototypes.add(parts, frames, texts, names)
        return self

    @torch.no_grad()
    def forward(
        self,
        images: ImagesLike,
        batch_size: int | None = None,
        *,
        min_score: float | None = None,
        exhaustive: bool = False,
    ) -> Result:
        """Categorizes the images. Each one's result does not depend on the others.

        Args:
            images: see `Images`.
            batch_size: images per chunk in every stage; by default, what suits the device.
            min_score: in place of the model's.
            exhaustive: fill in `counts` for every prototype. The scores stay the same.
        """
        self.require_fitted()
        images = Images(images)
        return self._result(
            images, self._frames(images, batch_size), batch_size, min_score, exhaustive
        )

    @torch.no_grad()
    def propagate(
        self, images: ImagesLike, batch_size: int | None = None, *, min_score: float | None = None
    ) -> Result:
        """As a plain call, but images that resemble each other share their evidence."""
        self.require_fitted()
        images = Images(images)
        if len(images) > MAX_IMAGES:
            raise GpuvisError(
                f"{len(images):,} images are more than propagation takes ({MAX_IMAGES:,}); "
                "split the collection"
            )
        parts, collection = self._parts(batch_size), Collection()
        chunks = (collection.kept(parts, frames) for frames in self._frames(images, batch_size))
        result = self._result(images, chunks, batch_size, min_score)
        if len(images) < 2:
            return result
        near = collection.neighbours(parts, VERIFIED_PER_LINK * self.propagation.links)
        return replace(result, scores=self.propagation(result.scores, near))

    @torch.no_grad()
    def explain(
        self, image: ImageLike, mask: ImageLike | None = None, label: str | None = None
    ) -> Explanation:
        """Shows how one image matches its best prototype, or the best one of `label`."""
        self.require_fitted()
        label = None if label is None else str(label)
        if label is not None and label not in self.categories:
            nearest = get_close_matches(label, self.categories, n=8, cutoff=0)
            raise GpuvisError(f"no prototype has the label {label!r}; try one such as {nearest}")
        images = Images(image, None if mask is None else [mask])
        if len(images) != 1:
            raise GpuvisError(f"explain takes one image, not {len(images)}")
        parts, frames = self._parts(), self._all_frames(images)
        best = self._compare(parts, frames)
        if label is not None and label != self.labels[int(best.prototype)]:
            among = torch.tensor([own == label for own in self.labels], device=self.device)
            # A mask that convinced the plain call stands, however poorly this label fits.
            best = self._compare(parts, replace(frames, guessed=doubted(frames, best)), among)
        least = self.min_score if label is None else 0
        picture = images.read(0, 2 * self.framing.working_side)
        by_hierarchy = self.decision != "verified"
        return explained(parts, self.prototypes, picture, frames, best, least, by_hierarchy)

    @torch.no_grad()
    def lookalikes(self, least: float = LOOKALIKE) -> list[Lookalike]:
        """Pairs of prototypes with different labels that score at `least` this, closest first."""
        self.require_fitted()
        return lookalikes(self._parts(), self.prototypes, least)

    def read(self, image: ImageLike, mask: ImageLike | None = None) -> Picture:
        """Decodes one image at the working size. It is safe to call from several threads."""
        return read_picture(image, mask, self.framing.working_side, crop=True)

    @torch.no_grad()
    def framed(self, images: ImagesLike) -> Tensor:
        """(B, 4, S, S) RGBA canvases in 0..1: the images as the model sees them."""
        frames = self._all_frames(Images(images))
        return straight(quantized(frames.canvas) / 255, frames.masked)

    @torch.no_grad()
    def has_evidence(self, images: ImagesLike) -> Tensor:
        """(B,) False for an image that is blank, noise or masked away, and so gets no label."""
        return self._all_frames(Images(images)).evidence

    def prototype_picture(self, index: int) -> Tensor:
        """(4, S, S) one prototype, as `framed` gives it."""
        self.require_fitted()
        return self.prototypes.picture(index)

    def _parts(self, batch_size: int | None = None) -> Parts:
        """The stages as they are now, which must be those that the prototypes were learned by."""
        for name, then in self._learned_by.items():
            if describe(getattr(self, name)) != then:
                raise GpuvisError(f"the stage `{name}` has changed since fit; fit the model again")
        return Parts(
            self.features,
            self.colour,
            self.occlusion,
            self.rotation_search,
            self.scene_search,
            self.hierarchy,
            self.poses,
            self.verifier,
            Invariance(self.mirror, self.rotation, self.size),
            self.verified,
            self.traced,
            self.searched,
            batch_size,
        )

    def _note_stages(self) -> None:
        self._learned_by = {name: describe(getattr(self, name)) for name in LEARNING_STAGES}

    def _load_from_state_dict(self, *args: Any) -> None:
        self._note_stages()
        super()._load_from_state_dict(*args)

    def _frames(self, images: Images, batch_size: int | None = None) -> Iterator[Frames]:
        """Yields every image once, in chunks, but not in order."""
        side = self.framing.working_side
        each = BYTES_PER_VIEW_PIXEL * (3 if self.device.type == "cuda" else 1)
        batches = images.batches(
            self.device,
            bytes_per_pixel=each,
            batch_size=batch_size,
            max_side=side,
            crop=True,
        )
        size = chunk_size(each * side**2, self.device, batch_size)
        views = Views.rechunked((squared(batch, side) for batch in batches), size)
        size = max(CPU_IMAGES, chunk_size(BYTES_PER_IMAGE, self.device))
        return Frames.rechunked(
            (self.framing(view, self.masking) for view in views), batch_size or size
        )

    def _all_frames(self, images: Images) -> Frames:
        if not len(images):
            raise GpuvisError("no images; give one or more")
        frames = Frames.cat(list(self._frames(images)))
        return frames.take(frames.index.argsort())

    def _codebook_canvases(
        self, more: Mapping[str, ImagesLike], labels: list[str]
    ) -> tuple[Tensor, Tensor] | None:
        """(E, 1, S, S) further canvases, and (P, E) which prototypes' codebooks use them."""
        if unknown := sorted({str(label) for label in more} - set(labels)):
            raise GpuvisError(f"codebook images for {unknown[0]!r}, which no prototype is labelled")
        groups = {str(label): Images(images) for label, images in more.items()}
        owners = [label for label, images in groups.items() for _ in range(len(images))]
        if not owners:
            return None
        frames = Frames.cat([self._all_frames(images) for images in groups.values() if len(images)])
        uses = torch.tensor(
            [[owner == label for owner in owners] for label in labels], device=self.device
        )
        return intensity(frames.canvas, frames.masked), uses

    def _compare(self, parts: Parts, frames: Frames, among: Tensor | None = None) -> Comparison:
        chosen = torch.ones_like(self.prototypes.masked) if among is None else among
        if self.decision != "verified":
            return decided_by_hierarchy(parts, frames, chosen, self.decision == "count")
        found = compare(parts, frames, self.prototypes, chosen)
        return without_chance(found) if among is None else found

    def _result(
        self,
        images: Images,
        chunks: Iterable[Frames],
        batch_size: int | None,
        min_score: float | None,
        exhaustive: bool = False,
    ) -> Result:
        least = _checked_score(self.min_score if min_score is None else min_score)
        parts, labels = self._parts(batch_size), self.labels
        whole = Comparison.blank(len(images), len(labels), parts.levels, self.device)
        for frames in chunks:
            found = self._compare(parts, frames)
            if exhaustive and self.decision == "verified" and self.hierarchy is not None:
                found = replace(found, counts=tally(parts, frames, len(labels))[0])
            whole.scores[frames.index], whole.counts[frames.index] = found.scores, found.counts
        scores = category_scores(whole.scores, labels)
        return Result(
            scores, whole.scores, whole.counts, self.categories, labels, images.names, least
        )


def _checked_score(min_score: float) -> float:
    if not 0 <= min_score <= 1:
        raise GpuvisError(f"min_score is {min_score}; scores lie in 0..1")
    return min_score
