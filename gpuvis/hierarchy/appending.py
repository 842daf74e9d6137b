"""`PerPrototype`: a stage whose fitted state has one row for each prototype."""

import torch
from torch import Tensor

from gpuvis.core.stage import Stage


class PerPrototype(Stage):
    """A stage that learns each prototype on its own, so that more can be appended later."""

    def append(self, **rows: Tensor) -> None:
        """Adds (P, ...) rows to the fitted buffers of these names."""
        for name, new in rows.items():
            old = getattr(self, name)
            setattr(self, name, torch.cat([old, new]) if len(old) else new.contiguous())

    def clear(self) -> None:
        """Forgets all prototypes."""
        for name in self._fitted_names:
            setattr(self, name, torch.empty(0, device=self.device))
