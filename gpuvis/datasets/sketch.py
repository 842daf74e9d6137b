"""`Sketch`: an object put together from outlined, coloured parts, and its shaded rendering."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

type Colour = tuple[int, ...]
type Points = Sequence[tuple[float, float]] | np.ndarray

SUPERSAMPLING = 2  # drawn pixels per final pixel, along each axis
OUTLINE_TONE = 0.6  # brightness of a part's outline, relative to the part
BULGE = 0.06  # width of the rounded rim that catches the light, relative to the object's size


class Sketch:
    """Collects parts from back to front. x points right, y up, and the unit is free."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.parts: list[tuple[np.ndarray, Colour | None]] = []

    def between(self, low: float, high: float) -> float:
        """A random proportion."""
        return float(self.rng.uniform(low, high))

    def colour(
        self,
        hue: tuple[float, float] = (0, 360),
        saturation: tuple[float, float] = (0.4, 0.72),
        value: tuple[float, float] = (0.58, 0.82),
    ) -> Colour:
        """A random colour from these ranges, with the hue in degrees."""
        rgb = colorsys.hsv_to_rgb(
            self.between(*hue) / 360 % 1, self.between(*saturation), self.between(*value)
        )
        return tuple(round(255 * channel) for channel in rgb)

    def shape(self, corners: Points, colour: Colour | None, rounding: float = 0.25) -> None:
        """A polygon whose corners are rounded by 0 to 0.25. Without a colour it is a hole."""
        points = np.asarray(corners, float)
        for cut in (rounding, 0.25, 0.25) if rounding else ():  # Chaikin's corner cutting
            step = cut * (np.roll(points, -1, 0) - points)
            points = np.stack([points + step, points + step * (1 / cut - 1)], 1).reshape(-1, 2)
        self.parts.append((points, colour))

    def symmetric(self, right_half: Points, colour: Colour, rounding: float = 0.25) -> None:
        """A shape and its mirror image about x = 0, as one part."""
        half = np.asarray(right_half, float)
        self.shape(np.concatenate([half, half[::-1] * (-1, 1)]), colour, rounding)

    def oval(self, x: float, y: float, across: float, up: float, colour: Colour | None) -> None:
        """An ellipse with these half axes."""
        angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
        self.shape(np.stack([x + across * np.cos(angles), y + up * np.sin(angles)], 1), colour, 0)

    def box(self, left: float, bottom: float, right: float, top: float, colour: Colour) -> None:
        """A rectangle."""
        self.shape([(left, bottom), (right, bottom), (right, top), (left, top)], colour, 0)

    def render(
        self, side: int, size: float, angle: float, place: tuple[float, float]
    ) -> np.ndarray:
        """(side, side, 4) uint8, with the object as alpha.

        Args:
            side: of the picture, in pixels.
            size: the object's longer extent, as a share of the side.
            angle: counterclockwise, in radians.
            place: (x, y) in 0..1, from one end of the free room to the other.
        """
        cos, sin = np.cos(angle), np.sin(angle)
        turned = [points @ [[cos, -sin], [-sin, -cos]] for points, _ in self.parts]
        every = np.concatenate(turned)
        low, extent = every.min(0), np.ptp(every, axis=0)
        canvas = side * SUPERSAMPLING
        scale = size * canvas / extent.max()
        shift = (canvas - scale * extent) * place - scale * low
        image = Image.new("RGBA", (canvas, canvas))
        draw = ImageDraw.Draw(image)
        for points, (_, colour) in zip(turned, self.parts, strict=True):
            outline = (np.concatenate([points, points[:1]]) * scale + shift).ravel().tolist()
            draw.polygon(outline, (*colour, 255) if colour else (0, 0, 0, 0))
            if colour:
                draw.line(outline, (*toned(colour, OUTLINE_TONE), 255), SUPERSAMPLING)
        return self._shaded(image.reduce(SUPERSAMPLING), BULGE * size * side)

    def _shaded(self, image: Image.Image, rim: float) -> np.ndarray:
        """Lights the object from somewhere above, as if its blurred mask were its height."""
        height = np.asarray(image.getchannel("A").filter(ImageFilter.GaussianBlur(rim)), "f4")
        down, right = np.gradient(height * (rim / 255))
        direction = self.between(0.15, 0.85) * np.pi
        facing = float(np.sin(direction)) * down + float(np.cos(direction)) * right
        light = 0.85 + height * (0.2 / 255) + self.between(0.6, 1.1) * facing
        pixels = np.array(image)
        pixels[..., :3] = (pixels[..., :3] * light[..., None]).clip(0, 255)
        return pixels


def toned(colour: Colour, factor: float) -> Colour:
    """The colour, darker for a factor below 1 and lighter above."""
    return tuple(min(255, round(channel * factor)) for channel in colour)
