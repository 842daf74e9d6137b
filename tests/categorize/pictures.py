"""Changes to test pictures, made with Pillow and NumPy alone."""

import numpy as np
from PIL import Image, ImageDraw


def moved(pixels, angle=0, scale=1.0, at=(0, 0), mirror=False, side=400):
    image = Image.fromarray(pixels[:, ::-1] if mirror else pixels)
    image = image.resize([round(s * scale) for s in image.size], Image.Resampling.BICUBIC)
    image = image.rotate(angle, Image.Resampling.BICUBIC, expand=True)
    canvas = Image.new("RGBA", (side, side))
    canvas.paste(image.crop(image.getchannel("A").getbbox()), at)
    return np.array(canvas)


def cut(pixels, degrees, share=0.25):
    y, x = np.indices(pixels.shape[:2])
    depth = x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees))
    return pixels * (depth < np.quantile(depth[pixels[..., 3] > 127], 1 - share))[..., None]


def over(pixels, background):
    alpha = pixels[..., 3:] / 255
    return (alpha * pixels[..., :3] + (1 - alpha) * background).clip(0, 255).astype(np.uint8)


def surface(side=256, colour=(70, 90, 150), seed=0):
    light = np.linspace(-20, 20, side)[:, None, None] + np.linspace(10, -10, side)[:, None]
    return np.array(colour) + light + np.random.default_rng(seed).normal(0, 2, (side, side, 3))


def clutter(side=256, seed=0):
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", (side, side), "grey")
    for _ in range(70):
        corners = rng.uniform(-20, side + 20, 2) + rng.uniform(-45, 45, (3, 2))
        fill = tuple(rng.integers(0, 256, 3).tolist())
        ImageDraw.Draw(image).polygon(corners.ravel().tolist(), fill=fill)
    return np.array(image)


def polygon(corners, scale=1.0, side=256):
    image = Image.new("RGBA", (side, side))
    points = np.array(corners) * scale + side / 2
    ImageDraw.Draw(image).polygon(points.ravel().tolist(), fill=(200, 200, 200, 255))
    return np.array(image)


# An F, which differs from its mirror image and from itself at any other angle.
LETTER = [
    (-40, -70), (50, -70), (50, -40), (-10, -40), (-10, -15),
    (30, -15), (30, 15), (-10, 15), (-10, 70), (-40, 70),
]  # fmt: skip

ARROW = [(-80, -18), (15, -18), (15, -55), (85, 0), (15, 55), (15, 18), (-80, 18)]


def cropped(picture):
    return np.array(Image.fromarray(picture).crop(Image.fromarray(picture[..., 3]).getbbox()))


def painted(picture, colour):
    return np.dstack([np.full_like(picture[..., :3], colour), picture[..., 3]])


def box_of(picture):
    """x0, y0, x1, y1 around an RGBA picture's object, with pixels' centres at whole numbers."""
    return np.array(Image.fromarray(picture[..., 3] > 127).getbbox()) - 0.5


def laid_out(pictures, corners, size):
    """RGBA objects with their top left corners at these (x, y), as one RGBA picture."""
    canvas = Image.new("RGBA", size)
    for picture, corner in zip(pictures, corners, strict=True):
        canvas.alpha_composite(Image.fromarray(cropped(picture)), corner)
    return np.array(canvas)


def printed(seed):
    """An RGBA carton. All have one outline and the same colours, and differ only in their print."""
    rng = np.random.default_rng(seed)
    image = Image.new("RGBA", (240, 180), "white")
    for number, (x, y) in enumerate(rng.uniform((0, -5), (220, 155), (70, 2))):
        letter, colour = chr(rng.integers(65, 91)), ("black", "navy", "maroon")[number % 3]
        ImageDraw.Draw(image).text((x, y), letter, colour, font_size=26, stroke_width=1)
    return np.pad(image, [(10, 10), (10, 10), (0, 0)])
