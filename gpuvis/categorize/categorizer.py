"""`Categorizer`: holds the stages and the prototypes, and runs the flow for each public call."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import torch
from torch import Tensor, nn

from gpuvis.categorize import fitting, network
from gpuvis.categorize.align.aligner import Aligner
from gpuvis.categorize.align.occlusion import Occlusion
from gpuvis.categorize.align.rotation_search import RotationSearch
from gpuvis.categorize.cache import Cache, key_of
from gpuvis.categorize.compare.colour import ColourHistogram
from gpuvis.categorize.compare.comparer import Comparer
from gpuvis.categorize.compare.cue import Cue, WeightedStage
from gpuvis.categorize.compare.embedding import Embedding
from gpuvis.categorize.compare.keypoints import KeypointCue
from gpuvis.categorize.compare.size import Size
from gpuvis.categorize.compare.texture import Texture
from gpuvis.categorize.compare.verification import BlockVerifier
from gpuvis.categorize.decide.calibration import Calibration
from gpuvis.categorize.decide.decider import Decider
from gpuvis.categorize.decide.decisions import Decisions
from gpuvis.categorize.decide.propagation import Propagation
from gpuvis.categorize.describe.describer import Describer
from gpuvis.categorize.describe.feature_map import OrientationMap
from gpuvis.categorize.detect.detector import Detector
from gpuvis.categorize.detect.objects import Objects
from gpuvis.categorize.detect.scene import SCENE_SIDE
from gpuvis.categorize.explainer import Explainer
from gpuvis.categorize.explanation import Explanation
from gpuvis.categorize.flow import Flow
from gpuvis.categorize.gallery import Gallery
from gpuvis.categorize.locate.framing import Framing
from gpuvis.categorize.locate.locator import Located, Locator
from gpuvis.categorize.locate.masking import SurfaceMask
from gpuvis.categorize.locate.regions import Kind
from gpuvis.categorize.locate.scene_search import SceneSearch
from gpuvis.categorize.locate.views import DETAIL_SIDE
from gpuvis.categorize.locate.windows import WindowSearch
from gpuvis.categorize.matcher import Matcher
from gpuvis.categorize.migration import from_format_1
from gpuvis.categorize.network import Lookalike, Network
from gpuvis.categorize.paper import HierarchyDecider, HierarchyPoses, extend_hierarchy
from gpuvis.categorize.prototypes import Prototypes, identity, unusable
from gpuvis.categorize.result import Result, category_numbers, category_scores
from gpuvis.core.detections import BatchDetections
from gpuvis.core.images import Images, ImagesLike
from gpuvis.core.stage import Contents, Stage, describe
from gpuvis.errors import GpuvisError
from gpuvis.hierarchy import Hierarchy, Poses
from gpuvis.io.decode import ImageLike, Picture, read_picture
from gpuvis.io.model_file import checksum

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Decision = Literal["verified", "count", "coverage"]

DEFAULT: Any = ...  # in place of a stage for which None means "leave it out"
# Settings that no gallery depends on.
AFTER_MATCHING = ("min_score", "min_confidence", "propagation")


class Categorizer(Stage):
    """Gives each image the label of the prototype that it matches best.

    Args:
        mirror, rotation, size: True where that change does not matter, and False where it makes
            another object. With None it counts a little, and `fit` learns how much where a
            category has several prototypes.
        min_score, min_confidence: an image that has less gets no label.
        embedding: a pretrained network as one more cue; see `Embedding`.
        decision: "verified" by the cues, or by the paper's hierarchy alone: the "count" of matches
            on its top level, or their "coverage" of both images.
        verified: prototypes that are verified for each region, of up to 8. With more, this grows
            with the cube root of their number.
        traced: how many of these the paper's hierarchy matches too, to propose further poses.
        searched: False verifies only the hierarchy's poses of masked objects.
        framing, ..., calibration: stages in place of the defaults. `masking` and `hierarchy` may
            be None.
    """

    def __init__(
        self,
        *,
        mirror: bool | None = None,
        rotation: bool | None = None,
        size: bool | None = None,
        min_score: float = 0.0,
        min_confidence: float = 0.0,
        embedding: str | PathLike[str] | nn.Module | None = None,
        decision: Decision = "verified",
        verified: int = 4,
        traced: int = 0,
        searched: bool = True,
        framing: Framing | None = None,
        masking: SurfaceMask | None = DEFAULT,
        features: nn.Module | None = None,
        colour: ColourHistogram | None = None,
        texture: Texture | None = None,
        keypoints: KeypointCue | None = None,
        occlusion: Occlusion | None = None,
        rotation_search: RotationSearch | None = None,
        scene_search: SceneSearch | None = None,
        hierarchy: Hierarchy | None = DEFAULT,
        poses: Poses | None = None,
        verifier: BlockVerifier | None = None,
        propagation: Propagation | None = None,
        calibration: Calibration | None = None,
    ) -> None:
        super().__init__()
        if decision not in get_args(Decision):
            raise GpuvisError(f"unknown decision {decision!r}; use {', '.join(get_args(Decision))}")
        if decision != "verified" and (
            hierarchy is None or False in (rotation, size) or embedding is not None
        ):
            raise GpuvisError(
                f"the decision {decision!r} needs a hierarchy, and rotation, size and an embedding "
                "cannot count in it; use the default decision"
            )
        if verified < 1 or traced < 0:
            raise GpuvisError("`verified` must be 1 or more, and `traced` 0 or more")
        self.mirror, self.rotation, self.size = mirror, rotation, size
        self.min_score = _checked_share("min_score", min_score)
        self.min_confidence = _checked_share("min_confidence", min_confidence)
        self.decision, self.verified, self.searched = decision, verified, searched
        self.traced = traced if searched else traced or verified
        self.embedding = (
            embedding if isinstance(embedding, Embedding | None) else Embedding(embedding)
        )
        self.framing = framing or Framing()
        self.masking = SurfaceMask() if masking is DEFAULT else masking
        self.features = OrientationMap() if features is None else features
        self.colour = colour or ColourHistogram()
        self.texture = texture or Texture()
        self.keypoints = keypoints or KeypointCue()
        self.occlusion = occlusion or Occlusion()
        self.rotation_search = rotation_search or RotationSearch()
        self.scene_search = scene_search or SceneSearch()
        self.hierarchy = Hierarchy() if hierarchy is DEFAULT else hierarchy
        self.poses = poses or Poses()
        self.verifier = verifier or BlockVerifier()
        self.propagation = propagation or Propagation()
        self.calibration = calibration or Calibration()
        self.prototypes, self.codebook_images, self.cache = Prototypes(), Prototypes(), Cache()
        self._hierarchy_key = ""

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        """The paper as written: grey values, every prototype tried, decided by the H5 count."""
        paper = {"mirror": False, "masking": None, "hierarchy": Hierarchy.paper()}
        return cls(**{"decision": "count", **paper, **settings})

    def cues(self) -> dict[str, Cue]:
        """The cues that need no pose, by the names of their terms. A new one is listed here."""
        cues = {
            "colour": self.colour,
            "texture": self.texture,
            "size": Size(0 if self.size else None),
        }
        return {name: cue for name, cue in cues.items() if cue.weight != 0}

    def flow(self) -> Flow:
        """The stages as they are now, put together."""
        proposer = None
        if self.traced and self.hierarchy is not None:
            proposer = HierarchyPoses(self.hierarchy, self.poses, self.traced, self.searched)
        matcher = Matcher(
            Describer(self.features, self.rotation_search, self.cues()),
            Aligner(self.rotation_search, self.occlusion, self.verified),
            Comparer(self.verifier, self.cues()),
            proposer,
        )
        search = WindowSearch(
            self.scene_search, self.rotation is not False, self.mirror is not False
        )
        keypoints = self.keypoints if self.keypoints.weight != 0 else None
        locator = Locator(self.framing, self.masking)
        return Flow(locator, matcher, self.calibration, keypoints, search, self.embedding)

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
        return self.gallery().masked.tolist() if self.fitted else []

    @property
    def categories(self) -> list[str]:
        """The distinct labels, sorted."""
        return sorted(set(self.prototypes.labels))

    @property
    def weights(self) -> dict[str, float]:
        """Each term's weight in nats, for the kind of region that most prototypes are."""
        gallery = self.gallery()
        kind = Kind.MASKED if 2 * gallery.masked.sum() >= len(gallery) else Kind.WHOLE
        used = {name: name in self.cues() for name in ("colour", "texture", "size")}
        used |= {"keypoints": gallery.has_print, "embedding": self.embedding is not None}
        return {name: row[kind] for name, row in gallery.weights.items() if used.get(name, True)}

    @property
    def fingerprint(self) -> str:
        """A hash of all that results depend on: the prototypes, the settings and the method."""
        given = {
            n: v
            for n, v in self.state_dict().items()
            if not n.startswith(("cache.", "hierarchy.", "_"))
        }
        numbers = [self.calibration.weights, self.calibration.borderline, self.calibration.trust]
        return checksum({"settings": describe(self), "method": key_of(), "numbers": numbers}, given)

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
            codebook_images: for some labels, more images from which the paper's hierarchy learns
                their codebooks.
        """
        with self.restored_on_error():
            for stage in (self.prototypes, self.codebook_images, self.cache, self.hierarchy):
                if stage is not None:
                    stage.clear()
            return self.add(prototypes, labels, codebook_images=codebook_images)

    @torch.no_grad()
    def add(
        self,
        prototypes: ImagesLike,
        labels: Iterable[object] | None = None,
        *,
        codebook_images: Mapping[str, ImagesLike] | None = None,
    ) -> Self:
        """As `fit`, but keeps the earlier prototypes, and skips a picture that is among them."""
        images, locator = Images(prototypes), Locator(self.framing, self.masking)
        texts = images.labelled(labels)
        more = {str(label): Images(some) for label, some in (codebook_images or {}).items()}
        if unknown := sorted(set(more) - set(texts)):
            raise GpuvisError(f"codebook images for {unknown[0]!r}, which no prototype is labelled")
        known = set(map(identity, self.prototypes.pictures(), self.labels))
        new = []
        for at, (picture, evidence) in enumerate(fitting.kept_pictures(locator, images)):
            if not evidence:
                raise unusable(picture.name or at, texts[at])
            if not known or identity(picture, texts[at]) not in known:
                new.append((picture, texts[at]))
        with self.restored_on_error():
            before = self.cache.get(self._key())
            self.prototypes.add([picture for picture, _ in new], [label for _, label in new])
            new.clear()
            for label, some in more.items():
                pictures = [picture for picture, _ in fitting.kept_pictures(locator, some)]
                self.codebook_images.add(pictures, [label] * len(pictures))
            self._derive(before)
        return self

    def remove(self, *which: str | int | PathLike[str]) -> Self:
        """Forgets prototypes, by label, number or file. No pixel of them stays in the model."""
        gone = self.prototypes.select(which)
        with self.restored_on_error():
            if self.hierarchy is not None:
                self.hierarchy.keep_rows([not flag for flag in gone])
            self.prototypes.keep([not flag for flag in gone])
            self.codebook_images.keep(
                [label in self.labels for label in self.codebook_images.labels]
            )
            self.cache.clear()
            if self.fitted:
                self._derive()
        return self

    def relabel(self, which: str | int | PathLike[str], label: object) -> Self:
        """Gives another label to the prototypes of a label, or to the one of a number or file."""
        if label is None or label == "":
            raise GpuvisError("the new label is empty, which means 'none of these'; name it")
        chosen, before = self.prototypes.select([which]), self.gallery()
        with self.restored_on_error():
            pairs = zip(self.labels, chosen, strict=True)
            self.prototypes.labels = [str(label) if flag else own for own, flag in pairs]
            extra = self.codebook_images
            extra.labels = [own if own in self.labels else str(label) for own in extra.labels]
            self._derive(before)
        return self

    @torch.no_grad()
    def forward(
        self,
        images: ImagesLike,
        batch_size: int | None = None,
        *,
        min_score: float | None = None,
        min_confidence: float | None = None,
        exhaustive: bool = False,
    ) -> Result:
        """Categorizes the images. Each one's result does not depend on the others.

        Args:
            images: see `Images`.
            batch_size: the most images at once; by default, what suits the device.
            min_score, min_confidence: in place of the model's.
            exhaustive: fill in `counts` for every prototype. The scores stay the same.
        """
        least = self._minima(min_score, min_confidence)
        images, flow, gallery = Images(images), self.flow(), self.gallery()
        decider, decisions, counts = Decider(self.calibration, flow.matcher.describer), [], []
        by_hierarchy = self.decision != "verified"
        paper = (
            self._paper() if by_hierarchy or (exhaustive and self.hierarchy is not None) else None
        )
        for located in flow.locator.chunks(images, batch_size):
            if paper is not None:
                decided, tally = paper(
                    flow.locator.main_regions(located), located.evidence, gallery.category
                )
                counts.append(tally)
            decisions.append(decided if by_hierarchy else decider(flow(located, gallery)))
        return self._result(images, decisions, counts, least)

    @torch.no_grad()
    def propagate(
        self,
        images: ImagesLike,
        batch_size: int | None = None,
        *,
        min_score: float | None = None,
        min_confidence: float | None = None,
    ) -> Result:
        """As a plain call, but images that resemble each other share their evidence."""
        images = Images(images)
        network.check_size(images)
        result = self(images, batch_size, min_score=min_score, min_confidence=min_confidence)
        if len(images) < 2:
            return result
        return self._network(images, batch_size).propagated(result, self.propagation)

    @torch.no_grad()
    def detect(
        self,
        images: ImagesLike,
        batch_size: int | None = None,
        *,
        min_score: float | None = None,
        min_confidence: float | None = None,
    ) -> BatchDetections[Objects]:
        """Finds and labels every object in each image. The arguments are those of a plain call."""
        least = self._minima(min_score, min_confidence)
        return self._detector(batch_size).objects(
            Images(images), self.gallery(), tuple(self.categories), least
        )

    @torch.no_grad()
    def similarity(self, images: ImagesLike) -> Tensor:
        """(B, B) symmetric scores of the images with each other. It needs no `fit`."""
        return self._network(Images(images)).similarity()

    @torch.no_grad()
    def suggest(self, images: ImagesLike, count: int) -> list[int]:
        """The numbers of the `count` images that are most worth labelling, the first most of all.

        It needs no `fit`. After one, it picks what the prototypes do not cover yet.
        """
        if count < 1:
            raise GpuvisError(f"count is {count}; ask for 1 or more images")
        images = Images(images)
        graph = self._network(images)
        return graph.most_representative(count, self(images).score if self.fitted else None)

    @torch.no_grad()
    def explain(
        self,
        image: ImageLike,
        mask: ImageLike | None = None,
        label: str | None = None,
        *,
        box: Sequence[float] | Tensor | None = None,
    ) -> Explanation:
        """Shows how one image matches its best prototype, or the best one of `label`.

        With a `box` x0, y0, x1, y1, it shows the object that `detect` finds there.
        """
        flow, gallery = self.flow(), self.gallery()
        images = Images(image, None if mask is None else [mask])
        if len(images) != 1:
            raise GpuvisError(f"explain takes one image, not {len(images)}")
        among = None
        if label is not None:
            among = torch.tensor(self.prototypes.labelled(str(label)), device=self.device)
        explainer = Explainer(
            flow, self.prototypes, images.read(0, DETAIL_SIDE), self._minima(None, None)
        )
        if box is not None:
            return explainer(self._detector().evidence_at(images, gallery, box), among)
        located = next(flow.locator.chunks(images))
        region = flow.locator.main_regions(located)
        if self.decision == "verified":
            why = explainer(flow(located, gallery), among)
        else:
            why = explainer.unverified(
                region, self._paper()(region, located.evidence, gallery.category)[0], among
            )
        if self._uses_hierarchy() and located.evidence:
            return replace(why, trace=self._paper().trace(region, why.prototype_index))
        return why

    def plot(self) -> "Figure":
        """Draws the prototypes with their masks, the lookalikes, and what each cue weighs."""
        from gpuvis.plot.model import plot_model

        return plot_model(self)

    def _repr_png_(self) -> bytes | None:
        from gpuvis.plot.model import plot_model

        return plot_model(self)._repr_png_() if self.fitted else None

    @torch.no_grad()
    def lookalikes(self, least: float = network.LOOKALIKE) -> list[Lookalike]:
        """Pairs of prototypes with different labels that score at `least` this, closest first."""
        gallery = self.gallery()
        return Network(self.flow(), Images(self.prototypes.pictures()), gallery).lookalikes(least)

    def read(
        self, image: ImageLike, mask: ImageLike | None = None, *, scene: bool = False
    ) -> Picture:
        """Decodes one image as a call would, or as `detect` would a `scene`. It is thread-safe."""
        if scene:
            return read_picture(image, mask, SCENE_SIDE)
        return read_picture(image, mask, max(self.framing.working_side, DETAIL_SIDE), crop=True)

    @torch.no_grad()
    def framed(self, images: ImagesLike) -> Tensor:
        """(B, 4, S, S) RGBA canvases in 0..1: each image's likeliest region before matching."""
        locator = Locator(self.framing, self.masking)
        return torch.cat([locator.main_regions(some).rgba() for some in self._located(images)])

    @torch.no_grad()
    def has_evidence(self, images: ImagesLike) -> Tensor:
        """(B,) False for an image that is blank, noise or masked away, and so gets no label."""
        return torch.cat([some.evidence for some in self._located(images)])

    def prototype_picture(self, index: int) -> Tensor:
        """(4, S, S) one prototype, as `framed` gives it."""
        self.require_fitted()
        return self.framed([self.prototypes.pictures()[index]])[0]

    def gallery(self) -> Gallery:
        """What is derived from the prototypes. It is derived again after any change of a stage."""
        self.require_fitted()
        gallery = self.cache.get(self._key())
        if self._uses_hierarchy():
            self._paper()
        return self._derive() if gallery is None else gallery

    def load_state(self, path: str | PathLike[str]) -> Self:
        """See `Stage.load_state`. An embedding must have the weights that it was saved with."""
        if self.embedding is not None:
            self.embedding.load()  # notes their hash among the settings
        return super().load_state(path)

    def get_extra_state(self) -> dict[str, str]:
        return {"hierarchy": self._hierarchy_key}

    def set_extra_state(self, state: Any) -> None:
        key = state["hierarchy"]  # None in a migrated file, whose hierarchy suits its settings
        self._hierarchy_key = self._hierarchy_settings() if key is None else key

    @classmethod
    def _migrated(cls, description: dict[str, Any], tensors: dict[str, Tensor]) -> Contents:
        return from_format_1(description, tensors)

    def _key(self) -> str:
        return key_of({n: v for n, v in self.settings().items() if n not in AFTER_MATCHING})

    def _hierarchy_settings(self) -> str:
        """A hash of the settings that the hierarchy's codebooks were learned with."""
        return checksum({"stages": describe([self.framing, self.masking, self.hierarchy])})

    def _detector(self, batch_size: int | None = None) -> Detector:
        if self.decision != "verified":
            raise GpuvisError(
                "the paper's method takes one masked object; detect needs the default decision"
            )
        return Detector(self.flow(), self._starting_weights()[1], batch_size)

    def _network(self, images: Images, batch_size: int | None = None) -> Network:
        weights = self.gallery().weights if self.fitted else self._starting_weights()[0]
        return Network.of(self.flow(), images, weights, batch_size)

    def _located(self, images: ImagesLike) -> Iterator[Located]:
        if not len(images := Images(images)):
            raise GpuvisError("no images; give one or more")
        return Locator(self.framing, self.masking).chunks(images)

    def _starting_weights(self) -> tuple[dict[str, list[float]], list[str]]:
        cues: dict[str, WeightedStage] = {**self.cues(), "keypoints": self.keypoints}
        if self.embedding is not None:
            cues["embedding"] = self.embedding
        switches = {"turned": self.rotation, "mirrored": self.mirror, "size": self.size}
        return fitting.starting_weights(self.calibration.weights, cues, switches)

    @torch.no_grad()
    def _derive(self, first: Gallery | None = None) -> Gallery:
        """Derives the gallery and keeps it. `first` is that of the first prototypes, if known."""
        if self._uses_hierarchy():
            self._paper()
        flow, pictures, parts = self.flow(), self.prototypes.pictures(), [first] if first else []
        parts += fitting.described_prototypes(flow, Images(pictures[len(first or ()) :]))
        weights, free = self._starting_weights()
        category = category_numbers(self.labels, self.device)
        gallery = Gallery.joined(parts).categorized(category, weights)
        parts.clear()
        if self.decision == "verified":
            gallery = fitting.with_rivals(flow, gallery, Images(pictures))
            gallery = fitting.with_learned_weights(flow, gallery, pictures, free)
        self.cache.put(self._key(), gallery)
        return gallery

    def _uses_hierarchy(self) -> bool:
        return self.hierarchy is not None and (self.decision != "verified" or self.traced > 0)

    @torch.no_grad()
    def _paper(self) -> HierarchyDecider:
        """The paper's method. Its hierarchy learns the prototypes only when it is needed."""
        assert self.hierarchy is not None
        key = self._hierarchy_settings()
        if self._hierarchy_key != key:
            self.hierarchy.clear()
        extend_hierarchy(
            self.hierarchy,
            Locator(self.framing, self.masking),
            self.prototypes,
            self.codebook_images,
        )
        self._hierarchy_key = key
        return HierarchyDecider(
            self.hierarchy, self.poses, self.mirror is not False, self.decision == "count"
        )

    def _minima(self, min_score: float | None, min_confidence: float | None) -> tuple[float, float]:
        score = self.min_score if min_score is None else min_score
        confidence = self.min_confidence if min_confidence is None else min_confidence
        return _checked_share("min_score", score), _checked_share("min_confidence", confidence)

    def _result(
        self,
        images: Images,
        decisions: list[Decisions],
        counts: list[Tensor],
        least: tuple[float, float],
    ) -> Result:
        labels, levels = self.labels, 0 if self.hierarchy is None else self.hierarchy.matcher.levels
        found = Decisions.cat(decisions or [Decisions.none(0, len(labels), self.device)])
        untried = torch.full((1,), -1, dtype=torch.int32, device=self.device)
        return Result(
            category_scores(found.scores, labels),
            found.scores,
            torch.cat(counts) if counts else untried.expand(*found.scores.shape, levels),
            self.categories,
            labels,
            images.names,
            *(found.confidence, found.box, found.angle, found.mirrored, found.several),
            *least,
        )


def _checked_share(name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise GpuvisError(f"{name} is {value}; scores and confidences lie in 0..1")
    return value
