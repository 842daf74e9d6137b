"""`Explainer`: retraces the very match that gave a picture its score."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from gpuvis.categorize.align.aligner import Candidates
from gpuvis.categorize.decide.decider import Decider
from gpuvis.categorize.decide.decisions import Decisions
from gpuvis.categorize.decide.evidence import Evidence
from gpuvis.categorize.decide.weights import FORBIDDEN, Weights
from gpuvis.categorize.explanation import Blocks, Explanation
from gpuvis.categorize.flow import Flow
from gpuvis.categorize.locate.regions import Kind, Regions
from gpuvis.categorize.pose import composed, from_pixels
from gpuvis.categorize.prototypes import Prototypes
from gpuvis.core.images import Images
from gpuvis.features.geometry import inverted, mapped
from gpuvis.io.decode import Picture

FAINT = 0.05  # of the heaviest part's weight; lighter ones are not listed
FAVOUR = 100.0  # nats, which put the prototypes that are asked about on the shortlist


class Explainer(nn.Module):
    """Explains the decision on one picture.

    Args:
        least: the score and the confidence below which the label is withheld.
    """

    def __init__(
        self, flow: Flow, prototypes: Prototypes, picture: Picture, least: tuple[float, float]
    ) -> None:
        super().__init__()
        self.flow, self.prototypes, self.picture, self.least = flow, prototypes, picture, least
        self.decider = Decider(flow.calibration, flow.matcher.describer)

    def forward(self, evidence: Evidence, among: Tensor | None) -> Explanation:
        """The best match, or the best one `among` (P,) prototypes; with its runner-up."""
        decisions, category = self.decider(evidence), evidence.gallery.category
        if not decisions.scores.any():
            return self.unverified(
                self.flow.locator.main_regions(evidence.located), decisions, among
            )
        best = category == category[decisions.scores.argmax()]
        why = self._match(evidence, best if among is None else among)
        others = category != category[why.prototype_index]
        runner_up = self._match(evidence, others) if others.any() else None
        return self._labelled(replace(why, runner_up=runner_up), decisions, among)

    def unverified(
        self, region: Regions, decisions: Decisions, among: Tensor | None
    ) -> Explanation:
        """One region beside its best prototype, where no pose was verified."""
        scores = decisions.scores[0]

        def shown(index: int) -> Explanation:
            return replace(self._beside(region, index), score=float(scores[index]))

        why = shown(int((scores if among is None else scores + among).argmax()))
        others = scores * scores.new_tensor([own != why.label for own in self.prototypes.labels])
        runner_up = shown(int(others.argmax())) if others.any() else None
        return self._labelled(replace(why, runner_up=runner_up), decisions, among)

    def _labelled(
        self, why: Explanation, decisions: Decisions, among: Tensor | None
    ) -> Explanation:
        """Notes the confidence in the best label, and withholds the label as a plain call would."""
        best, confidence = decisions.scores[0].argmax(), float(decisions.confidence)
        kept = among is not None or (why.score >= self.least[0] and confidence >= self.least[1])
        label = why.label if kept and why.score > 0 else None
        return replace(
            why, label=label, confidence=confidence if among is None or among[best] else None
        )

    def _beside(self, region: Regions, index: int, exemplar: int | None = None) -> Explanation:
        """One region beside a prototype's `exemplar`, by default its main one, with no match."""
        locator = self.flow.locator
        located = next(locator.chunks(Images([self.prototypes.pictures()[index]])))
        known = locator.main_regions(located) if exemplar is None else locator.all_regions(located)
        masked, label = int(region.kind) == Kind.MASKED, self.prototypes.labels[index]
        to_unit = from_pixels(region.canvas.shape[-1], region.canvas.device)
        return Explanation(
            label=label,
            score=0.0,
            prototype_label=label,
            prototype_index=index,
            prototype_name=self.prototypes.names[index],
            prototype=known.rgba()[min(exemplar or 0, len(known) - 1)],
            image=region.rgba()[0],
            picture=self.picture,
            to_original=composed(region.to_original[0], to_unit),
            mask_kind="none" if not masked else "given" if region.given else "automatic",
        )

    def _match(self, evidence: Evidence, among: Tensor) -> Explanation:
        """The best match `among` (P,) prototypes. If none of them was verified, they are now."""
        gallery, exemplars = evidence.gallery, evidence.gallery.exemplars
        verified = among[exemplars.prototype[evidence.matches.exemplar]]
        if not (verified & (evidence.matches.distance < FORBIDDEN)).any():
            evidence = self.flow(evidence.located, gallery, -FAVOUR * among[None])
        row, slot = self.decider.best_matches(evidence, among)
        exemplar = evidence.matches.exemplar[row, slot]
        index = int(exemplars.prototype[exemplar])
        own = int(exemplar) - int((exemplars.prototype < index).sum())
        region = evidence.regions.take(row)
        to_unit = from_pixels(region.canvas.shape[-1], row.device)
        pose = self.decider.poses(evidence, row, slot)[0]
        weights = Weights(gallery.weights, Kind(int(region.kind)))
        terms = dict(
            zip(evidence.matches.names, evidence.matches.terms[row, slot][0].tolist(), strict=True)
        )
        terms |= {name: float(values[0, index]) for name, values in evidence.terms.items()}
        costs = {name: value * weights[name] for name, value in terms.items()}
        if (gallery.category == gallery.category[index]).sum() > 1:
            costs["agreement"] = float(evidence.distances()[0, index]) - sum(costs.values())
        return replace(
            self._beside(region, index, own),
            score=float(self.decider.scores(evidence)[0, index]),
            pose=composed(inverted(to_unit), composed(pose, to_unit)),
            levels=self._levels(evidence, row, slot),
            costs=costs,
        )

    def _levels(self, evidence: Evidence, row: Tensor, slot: Tensor) -> tuple[Blocks, ...]:
        """The verifier's tree for the match in a (1,) `row` and `slot` of `evidence.matches`."""
        matches, described, matcher = (
            evidence.matches,
            evidence.described.take(row),
            self.flow.matcher,
        )
        columns = (matches.exemplar, matches.pose, matches.edge, torch.ones_like(matches.distance))
        one = Candidates(*(column[row, slot][None, None] for column in columns))
        orders = matcher.describer.orders(described.features)
        template, query = matcher.comparer.aligned(
            described, orders, evidence.gallery.exemplars, one
        )
        to_pixels = inverted(from_pixels(evidence.regions.canvas.shape[-1], row.device))
        to_image, levels = composed(to_pixels, one.pose[0, 0, 0]), []
        for parts in matcher.comparer.verifier.trace(template[0], query[0]):
            places = mapped(to_image, parts.xy + parts.shift), mapped(to_pixels, parts.xy)
            blocks = Blocks(*places, parts.likeness, parts.weight)
            levels.append(blocks.take(parts.weight > FAINT * parts.weight.amax()))
        return tuple(levels)
