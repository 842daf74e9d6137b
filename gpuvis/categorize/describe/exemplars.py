"""`Exemplars`: the described regions of the prototypes, in the form in which they are compared."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from gpuvis.categorize.align.refinement import REFINEMENT_CELLS, reduced
from gpuvis.categorize.compare.verification import BlockVerifier
from gpuvis.categorize.describe.describer import Described
from gpuvis.categorize.locate.regions import Regions
from gpuvis.categorize.sampling import warped
from gpuvis.core.table import Table


@dataclass(frozen=True, eq=False, repr=False)
class Exemplars(Table):
    """E regions of prototypes. One that came without a mask has several.

    Attributes:
        template: (E, C + 1, n, n) features and support on the verifier's grid, at half precision.
        coarse: (E, C, r, r) the object's features on the grid on which poses are refined.
        subject, kind, doubt, given: as in `Regions`.
        spectra, energy, descriptors: as in `Described`.
        prototype: (E,) the prototype that each lies in.
        main: (E,) whether it is the one region that stands for its prototype.
        secondary: (E,) whether it came without a mask, while every category has a masked one.
        chance: (E,) how well the sliding search finds it in clutter that lacks it.
        common: (E, b, b) how well other categories match each of the verifier's blocks.
    """

    template: Tensor
    coarse: Tensor
    subject: Tensor
    kind: Tensor
    doubt: Tensor
    spectra: Tensor
    energy: Tensor
    descriptors: Tensor
    prototype: Tensor
    main: Tensor
    given: Tensor
    secondary: Tensor
    chance: Tensor
    common: Tensor

    @classmethod
    def of(cls, regions: Regions, described: Described, verifier: BlockVerifier) -> Self:
        """The exemplars for a verifier. Their `chance` and what is `common` are still 0."""
        cells = verifier.cells
        identity = torch.eye(2, 3, device=regions.owner.device).expand(len(regions), 1, 2, 3)
        maps = (
            warped(m, identity, cells)[:, :, 0] for m in (described.features, described.support)
        )
        return cls(
            template=torch.cat(list(maps), 1).half(),
            coarse=warped(reduced(described.coarse), identity, REFINEMENT_CELLS)[:, :, 0],
            subject=regions.subject,
            kind=regions.kind,
            doubt=regions.doubt,
            spectra=described.spectra,
            energy=described.energy,
            descriptors=described.descriptors,
            prototype=regions.owner,
            main=regions.is_main(),
            given=regions.given,
            secondary=torch.zeros_like(regions.given),
            chance=torch.zeros_like(regions.doubt),
            common=regions.doubt.new_zeros(len(regions), verifier.blocks, verifier.blocks),
        )

    def objects(self, rows: Tensor) -> Tensor:
        """(N, C, n, n) the features of (N,) exemplars, without those of their background."""
        template = self.template.index_select(0, rows).float()
        return template[:, :-1] * template[:, -1:]
