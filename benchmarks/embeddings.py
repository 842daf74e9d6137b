"""The alternatives to gpuvis: global embeddings, for a nearest-neighbour search by cosine."""

from collections.abc import Callable, Sequence
from functools import cached_property
from hashlib import blake2b
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn.functional import normalize

from gpuvis.core.device import chunks
from gpuvis.io.atomic import replacing

EMBEDDINGS = {"hog": "HOG", "resnet18": "ResNet-18", "dinov2": "DINOv2-small"}
SIDE = 224  # pixels, as the networks were trained
BORDER = 0.1  # of a masked object's longer extent, on each side
HOG_SIDE, HOG_CELL = 128, 16  # pixels
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BATCH_SIZES = {"cpu": 16, "cuda": 256}


def square(image: Image.Image, padded: bool = False) -> Image.Image:
    """What a peer sees: a masked object centred on black, or else the whole picture.

    That is stretched, as the networks were trained, or `padded` with its border's colour.
    """
    if image.mode == "RGBA":
        box = np.reshape(image.getbbox(), (2, 2))
        centre, reach = box.mean(0), (0.5 + BORDER) * np.ptp(box, axis=0).max()
        on_black = Image.new("RGB", image.size)
        on_black.paste(image, mask=image)
        image = on_black.crop((*(centre - reach), *(centre + reach)))
    elif padded:
        pixels = np.array(image)
        rim = np.concatenate([pixels[[0, -1]].reshape(-1, 3), pixels[:, [0, -1]].reshape(-1, 3)])
        return ImageOps.pad(
            image, (SIDE, SIDE), color=tuple(np.median(rim, 0).astype(int).tolist())
        )
    return image.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR)


class Embedding:
    """One of `EMBEDDINGS`. With a `cache` folder, no picture is ever embedded twice."""

    def __init__(self, name: str, device: str = "cpu", cache: Path | None = None) -> None:
        self.name, self.device, self.cache = name, torch.device(device), cache

    def __call__(self, squares: Sequence[Image.Image]) -> Tensor:
        """(B, D) unit vectors on the CPU, for pictures from `square`."""
        if self.cache is None:
            return self._embed(squares)
        keys = (blake2b(image.tobytes(), digest_size=16).hexdigest() for image in squares)
        files = [self.cache / self.name / f"{key}.npy" for key in keys]
        if new := {f: image for f, image in zip(files, squares, strict=True) if not f.exists()}:
            for file, vector in zip(new, self._embed(list(new.values())), strict=True):
                with replacing(file) as scratch:
                    np.save(scratch, vector.numpy())
        return torch.from_numpy(np.stack([np.load(file) for file in files]))

    @cached_property
    def network(self) -> Callable[[Tensor], Tensor]:
        """From standardized (B, 3, SIDE, SIDE) pixels to (B, D), with downloaded weights."""
        if self.name == "dinov2":
            from transformers import Dinov2Model

            transformer = Dinov2Model.from_pretrained("facebook/dinov2-small").to(self.device)
            return lambda pixels: transformer(pixel_values=pixels).pooler_output
        from timm import create_model

        resnet = create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
        return resnet.to(self.device, memory_format=torch.channels_last)

    def _embed(self, squares: Sequence[Image.Image]) -> Tensor:
        if self.name == "hog":
            return normalize(torch.from_numpy(np.stack([_hog(image) for image in squares])).float())
        network, vectors = self.network, []
        mean, std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD], device=self.device) * 255
        with torch.inference_mode():
            for rows in chunks(len(squares), 0, self.device, BATCH_SIZES[self.device.type]):
                pixels = torch.from_numpy(np.stack(squares[rows])).to(self.device)
                vectors.append(network(((pixels - mean) / std).movedim(3, 1)))
            return normalize(torch.cat(vectors)).cpu()


def _hog(image: Image.Image) -> np.ndarray:
    from skimage.feature import hog

    grey = np.array(image.convert("L").resize((HOG_SIDE, HOG_SIDE)))
    return hog(grey, pixels_per_cell=(HOG_CELL, HOG_CELL), cells_per_block=(2, 2))
