"""Changes that make a picture harder. Pictures are (H, W, 4) uint8, with the object as alpha."""

import numpy as np

SURFACE = (70, 90, 150)  # RGB of the table under medium light
SURFACE_LIGHT = (0.7, 1.3)  # factors on that colour
SURFACE_SLOPE = 20  # grey levels between the table's centre and its edge, at most
SENSOR_NOISE = 2  # standard deviation in grey levels


def on_surface(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(H, W, 3): the object on a plain, unevenly lit, slightly noisy surface."""
    height, width = pixels.shape[:2]
    down, across = rng.uniform(-SURFACE_SLOPE, SURFACE_SLOPE, 2)
    slope = np.linspace(-down, down, height)[:, None] + np.linspace(-across, across, width)
    surface = slope[..., None] + np.multiply(SURFACE, rng.uniform(*SURFACE_LIGHT))
    noise = SENSOR_NOISE * rng.standard_normal((height, width, 3), np.float32)
    return (_over(pixels, surface) + noise).round().clip(0, 255).astype(np.uint8)


def _over(pixels: np.ndarray, background: np.ndarray) -> np.ndarray:
    behind = background.astype(np.float32)
    return behind + (pixels[..., :3] - behind) * (pixels[..., 3:] / np.float32(255))
