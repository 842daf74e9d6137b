"""Synthetic pictures for the tests of features."""

import cv2
import numpy as np


def texture(seed, height=160, width=200):
    """uint8 blotches of several sizes."""
    random = np.random.default_rng(seed)
    noise = [cv2.GaussianBlur(random.normal(size=(height, width)), (0, 0), s) * s for s in (1.5, 4)]
    return np.clip(128 + 130 * sum(noise), 0, 255).astype(np.uint8)


def blob(x, y, sigma, side=64, stretch=1.0, angle=0.0):
    """A Gaussian of height 1, `stretch` times as long along `angle` as it is wide."""
    rows, columns = np.mgrid[:side, :side]
    along = (columns - x) * np.cos(angle) + (rows - y) * np.sin(angle)
    across = (rows - y) * np.cos(angle) - (columns - x) * np.sin(angle)
    return np.exp(-(along**2 / stretch + across**2 * stretch) / (2 * sigma**2))


def pose(picture, centre, degrees=0, scale=1.0, squeeze=1.0):
    """The (2, 3) map that turns and scales a picture, and puts its middle at `centre`."""
    linear = cv2.getRotationMatrix2D((0, 0), degrees, scale)[:, :2] * [[squeeze], [1]]
    return np.c_[linear, centre - linear @ (np.array(picture.shape[::-1]) - 1) / 2]


def pasted(scene, picture, where):
    return cv2.warpAffine(
        picture, where, scene.shape[::-1], scene.copy(), borderMode=cv2.BORDER_TRANSPARENT
    )
