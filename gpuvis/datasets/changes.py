"""Changes that make a picture harder. Pictures are (H, W, 4) uint8, with the object as alpha."""

import numpy as np
from PIL import Image

from gpuvis.io.decode import ImageLike, read_picture

SIZES = (0.6, 1.0)  # factors on a turned object's size
ROOM = 1.25  # side of the canvas that an object is moved on, relative to its picture
HIDDEN_SHARE = 0.25  # of an occluded object's area
SURFACE = (70, 90, 150)  # RGB of the table under medium light
SURFACE_LIGHT = (0.7, 1.3)  # factors on that colour
SURFACE_SLOPE = 20  # grey levels between the table's centre and its edge, at most
SENSOR_NOISE = 2  # standard deviation in grey levels


def read_array(
    image: ImageLike, mask: ImageLike | None = None, max_side: int | None = None
) -> np.ndarray:
    """Decodes an image to (H, W, 4) uint8, or (H, W, 3) if it has no mask. See `read_picture`."""
    pixels = read_picture(image, mask, max_side, crop=True).pixels
    values = pixels.permute(1, 2, 0).numpy(force=True)
    values = values if values.dtype == np.uint8 else _as_bytes(255 * values)
    return values if len(pixels) > 2 else values[..., [0, 0, *range(len(pixels))]]


def turned(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The picture at any angle and a smaller size, anywhere on a square canvas that holds it.

    (H, W, 3) pixels have no mask and get none: their borders are continued over the canvas.
    """
    factor, degrees = rng.uniform(*SIZES), rng.uniform(0, 360)
    height, width = pixels.shape[:2]
    image = Image.fromarray(pixels).resize(
        (max(1, round(factor * width)), max(1, round(factor * height))), Image.Resampling.BICUBIC
    )
    masked = pixels.shape[2] == 4
    rotated = image.rotate(degrees, Image.Resampling.BICUBIC, expand=True)
    if masked:
        rotated = rotated.crop(rotated.getbbox())
    side = max(round(ROOM * max(height, width)), *rotated.size)
    left, top = (int(rng.integers(side - extent + 1)) for extent in rotated.size)
    if not masked:
        padded = Image.fromarray(
            np.pad(np.array(image), [(side, side), (side, side), (0, 0)], "edge")
        )
        padded = padded.rotate(degrees, Image.Resampling.BICUBIC)
        left += (rotated.width - padded.width) // 2
        top += (rotated.height - padded.height) // 2
        rotated = padded
    return np.array(rotated.crop((-left, -top, side - left, side - top)))


def occluded(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The picture with a quarter of the object cut off along a line at any angle."""
    angle = rng.uniform(0, 2 * np.pi)
    rows, columns = np.ogrid[: pixels.shape[0], : pixels.shape[1]]
    reach = np.sin(angle) * rows + np.cos(angle) * columns
    on_object = pixels[..., 3] >= pixels[..., 3].max() / 2
    hidden = reach >= np.quantile(reach[on_object], 1 - HIDDEN_SHARE)
    return np.where(hidden[..., None], np.uint8(0), pixels)


def on_surface(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(H, W, 3): the object on a plain, unevenly lit, slightly noisy surface."""
    height, width = pixels.shape[:2]
    down, across = rng.uniform(-SURFACE_SLOPE, SURFACE_SLOPE, 2)
    slope = np.linspace(-down, down, height)[:, None] + np.linspace(-across, across, width)
    surface = slope[..., None] + np.multiply(SURFACE, rng.uniform(*SURFACE_LIGHT))
    noise = SENSOR_NOISE * rng.standard_normal((height, width, 3), np.float32)
    return _as_bytes(_over(pixels, surface) + noise)


def in_scene(pixels: np.ndarray, scene: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The object somewhere on an (h, w, 3) photograph that is stretched to hold it; no mask."""
    height, width = pixels.shape[:2]
    canvas = np.array(Image.fromarray(scene).resize((round(ROOM * width), round(ROOM * height))))
    top, left = rng.integers(0, np.subtract(canvas.shape[:2], (height, width)), endpoint=True)
    window = canvas[top : top + height, left : left + width]
    window[:] = _as_bytes(_over(pixels, window))
    return canvas


def _over(pixels: np.ndarray, background: np.ndarray) -> np.ndarray:
    behind = background.astype(np.float32)
    return behind + (pixels[..., :3] - behind) * (pixels[..., 3:] / np.float32(255))


def _as_bytes(values: np.ndarray) -> np.ndarray:
    return values.round().clip(0, 255).astype(np.uint8)
