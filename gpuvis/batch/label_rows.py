"""The rows of `gpuvis categorize`: one for each image."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing

from gpuvis.batch.rows import BOX, RowMaker
from gpuvis.categorize import Categorizer, Result
from gpuvis.core.images import Images
from gpuvis.io.find import Found
from gpuvis.io.tables import Row

POSE = (*BOX, "angle", "mirrored")
COLUMNS = (
    *("path", "label", "score", "runner_up", "margin", "prototype"),
    *("model", "stamp", "error", "page"),
    *("confidence", *POSE, "several"),
)
CPU_BATCH, CUDA_BATCH = 128, 1024  # images


class LabelRows(RowMaker):
    """Categorizes each image on its own, or with `propagate` all of them together."""

    columns = COLUMNS
    least_columns = COLUMNS.index("error") + 1

    def __init__(
        self,
        model: Categorizer,
        batch_size: int | None = None,
        min_score: float | None = None,
        min_confidence: float | None = None,
        propagate: bool = False,
    ) -> None:
        super().__init__(model, batch_size, min_score, min_confidence)
        self.propagate = propagate

    def batch_length(self, device_type: str) -> int:
        return self.batch_size or (CUDA_BATCH if device_type == "cuda" else CPU_BATCH)

    def options(self) -> list[object]:
        return [self.propagate]

    def are_complete(self, rows: list[Row]) -> bool:
        return len(rows) == 1 and rows[0].get("several") is not None

    def results(self, images: Images) -> list[list[Row]]:
        call: Callable[..., Result] = self.model.propagate if self.propagate else self.model
        return [
            [self._for_table(record) | ({} if record["score"] else dict.fromkeys(POSE))]
            for record in self._called(call, images).records()
        ]

    def rows(self, files: Sequence[Found]) -> Generator[list[Row], None, None]:
        if not self.propagate:
            yield from super().rows(files)
            return
        # All the pictures might not fit in memory, so this pass only finds the unreadable.
        with closing(self._decoded(files)) as batches:
            rows = [row for batch in batches for row, _ in batch]
        good = [file for file, row in zip(files, rows, strict=True) if "error" not in row]
        yield self._completed(rows, Images([f.source for f in good], [f.mask_source for f in good]))
