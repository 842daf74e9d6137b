"""`Propagation`: pictures that resemble each other share their evidence."""

from torch import Tensor

from gpuvis.core.stage import Stage


class Propagation(Stage):
    def __init__(
        self, links: int = 7, temperature: float = 0.1, levelling: float = 0.5, steps: int = 20
    ) -> None:
        super().__init__()
        self.links = links
        self.temperature = temperature
        self.levelling = levelling
        self.steps = steps

    def forward(self, distances: Tensor, other: Tensor, apart: Tensor) -> Tensor:
        return distances
