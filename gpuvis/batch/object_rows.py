"""The rows of `gpuvis detect`: one for each object, or one for an image without any."""

import os
from pathlib import Path

from gpuvis.batch.pictures import encoded_crop, encoded_drawing
from gpuvis.batch.rows import BOX, BOX_DECIMALS, RowMaker
from gpuvis.categorize import Categorizer
from gpuvis.categorize.detect.objects import Objects
from gpuvis.core.images import Images
from gpuvis.io.decode import Picture
from gpuvis.io.tables import Row
from gpuvis.plot.outlines import mask_outlines

COLUMNS = (
    *("path", "object", "label", "score", "confidence", *BOX, "angle", "mirrored", "area"),
    *("prototype", "crop", "drawing", "width", "height", "objects"),
    *("model", "stamp", "error", "page"),
)
SCENES_AT_ONCE = 2  # a decoded one takes up to 50 MB


class ObjectRows(RowMaker):
    """Detects the objects of each image.

    Args:
        outlines: add the column "outline".
        drawings, crops: the folders that are to get such pictures. The pictures travel in the
            columns "drawing" and "crop", until `PictureFolder` puts their files' names there.
    """

    can_be_coco = True
    reads_scenes = True

    def __init__(
        self,
        model: Categorizer,
        min_score: float | None = None,
        min_confidence: float | None = None,
        outlines: bool = False,
        drawings: Path | None = None,
        crops: Path | None = None,
    ) -> None:
        super().__init__(model, None, min_score, min_confidence)
        self.columns = (*COLUMNS, "outline") if outlines else COLUMNS
        self.drawings, self.crops = (f and os.path.realpath(f) for f in (drawings, crops))

    def batch_length(self, device_type: str) -> int:
        return self.batch_size or SCENES_AT_ONCE

    def options(self) -> list[object]:
        return [self.drawings, self.crops]

    def are_complete(self, rows: list[Row]) -> bool:
        files = filter(None, (row[column] for row in rows for column in ("drawing", "crop")))
        return len(rows) == max(int(rows[0]["objects"]), 1) and all(map(os.path.exists, files))

    def results(self, images: Images) -> list[list[Row]]:
        found = self._called(self.model.detect, images)
        return [self._rows(some.to("cpu"), images.read(at)) for at, some in enumerate(found)]

    def _rows(self, found: Objects, picture: Picture) -> list[Row]:
        image = {"width": picture.box[2], "height": picture.box[3], "objects": len(found)}
        filled = found.box_mask.float().mean((1, 2)) / 255
        areas = (filled * (found.box[:, 2:] - found.box[:, :2]).prod(1)).round().long().tolist()
        rows = []
        for at, record in enumerate(found.records()):
            box = record.pop("box")
            row = self._for_table(record | dict(zip(BOX, box, strict=True)))
            row |= image | {"object": at + 1, "area": areas[at]}
            if "outline" in self.columns:
                borders = mask_outlines(found.box_mask[at], box, holes=False)
                row["outline"] = [line.round(BOX_DECIMALS).ravel().tolist() for line in borders]
            if self.crops:
                row["crop"] = encoded_crop(picture, box)
            rows.append(row)
        rows = rows or [dict(image)]
        if self.drawings:
            rows[0]["drawing"] = encoded_drawing(picture, found)
        return rows
