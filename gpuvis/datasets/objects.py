"""The demo's categories. Each function sketches a new object with proportions of its own."""

from collections.abc import Callable

import numpy as np

from gpuvis.datasets.sketch import Sketch, toned

DARK = (48, 48, 56)
STEEL = (190, 194, 202)
GLASS = (186, 218, 236)
CREAM = (240, 232, 212)


def car(s: Sketch) -> None:
    paint, deck, roof = s.colour(), s.between(0.36, 0.44), s.between(0.68, 0.84)
    back, front = s.between(-0.92, -0.62), s.between(0.42, 0.6)
    rear, screen = back + s.between(0.12, 0.3), front - s.between(0.2, 0.34)
    s.shape([(back, 0.3), (rear, roof), (screen, roof), (front + 0.1, 0.3)], paint, 0.08)
    s.shape([(-1, 0), (-1, deck), (front, deck + 0.02), (1, deck - 0.1), (1.02, 0)], paint, 0.08)
    pillar, sill, top = (rear + screen) / 2, deck + 0.04, roof - 0.07
    for foot, head, edge in ((back + 0.14, rear + 0.06, -0.03), (front - 0.1, screen - 0.03, 0.03)):
        corners = [(foot, sill), (head, top), (pillar + edge, top), (pillar + edge, sill)]
        s.shape(corners, GLASS, 0.06)
    s.oval(0.92, deck - 0.17, 0.06, 0.04, (250, 230, 140))
    s.box(pillar + 0.06, deck - 0.11, pillar + 0.18, deck - 0.08, STEEL)
    wheel, axle = s.between(0.18, 0.24), s.between(0.54, 0.64)
    for x in (-axle, axle):
        s.oval(x, 0.02, wheel, wheel, DARK)
        s.oval(x, 0.02, wheel * 0.52, wheel * 0.52, STEEL)


def cup(s: Sketch) -> None:
    glaze, height = s.colour(saturation=(0.15, 0.7)), s.between(1.0, 1.35)
    foot, grip, lip = s.between(0.34, 0.5), s.between(0.3, 0.38), s.between(0.09, 0.15)
    s.oval(0.56, 0.55 * height, grip + 0.05, grip, glaze)
    s.oval(0.56, 0.55 * height, grip - 0.06, grip - 0.11, None)
    s.symmetric([(foot, 0), (0.54, 0.4 * height), (0.55, height), (0.55, height)], glaze, 0.15)
    if s.between(0, 1) < 0.6:
        s.box(-0.53, s.between(0.52, 0.62) * height, 0.53, 0.72 * height, s.colour())
    s.oval(0, height, 0.55, lip, toned(glaze, 1.15))
    s.oval(0, height, 0.48, lip - 0.04, s.colour((15, 35), value=(0.3, 0.5)))


def fish(s: Sketch) -> None:
    skin, fins = s.colour(), s.colour()
    depth, tail, crest = s.between(0.36, 0.54), s.between(0.36, 0.52), s.between(0.14, 0.3)
    fork = s.between(-1.15, -0.95)
    s.shape([(-0.55, 0), (-1.25, tail), (fork, 0), (-1.25, -tail)], fins, 0.07)
    s.shape([(0.45, depth / 2), (-0.05, depth + crest), (-0.4, depth / 3)], fins, 0.12)
    s.shape([(0.25, -depth / 2), (-0.15, -depth - crest / 2), (-0.2, -depth / 3)], fins, 0.12)
    back = np.array([(-0.85, 0.05), (-0.5, 0.2), (0.05, depth), (0.65, 0.8 * depth), (1.02, 0.05)])
    s.shape(np.concatenate([back, back[::-1] * (1, -1)]), skin)
    for x in np.linspace(0.28, -0.22, s.rng.integers(0, 4)):
        s.oval(x, 0, 0.04, depth * (0.68 + 0.6 * x), toned(skin, 0.75))
    s.shape([(0.42, -0.04), (0.08, 0.02), (0.14, -0.24)], fins, 0.15)
    s.oval(0.68, 0.08, 0.085, 0.085, CREAM)
    s.oval(0.7, 0.08, 0.045, 0.045, DARK)


def guitar(s: Sketch) -> None:
    wood, board = s.colour((-10, 42), (0.5, 0.85)), s.colour((15, 30), value=(0.3, 0.45))
    hip, waist, chest = s.between(0.5, 0.62), s.between(0.2, 0.3), s.between(0.38, 0.48)
    neck, hole = s.between(1.95, 2.3), s.between(0.12, 0.17)
    s.symmetric([(0.36, 0), (hip, 0.42), (waist, 0.76), (chest, 1.05), (0.24, 1.3)], wood)
    s.oval(0, 0.78, hole + 0.035, hole + 0.035, CREAM)
    s.oval(0, 0.78, hole, hole, DARK)
    s.box(-0.18, 0.3, 0.18, 0.38, board)
    s.symmetric([(0.075, 0.92), (0.06, neck)], board, 0)
    for y in np.linspace(neck + 0.07, neck + 0.27, 3):
        s.oval(0, y, 0.16, 0.028, STEEL)
    s.symmetric([(0.08, neck - 0.02), (0.11, neck + 0.36)], wood, 0.1)
    s.box(-0.015, 0.34, 0.015, neck, CREAM)


def key(s: Sketch) -> None:
    metal = s.colour((25, 55), (0.0, 0.7), (0.7, 0.9))
    bow, length, half = s.between(0.34, 0.46), s.between(1.35, 1.7), s.between(0.09, 0.13)
    steps = np.linspace(length - 0.1, bow + 0.3, 2 * s.rng.integers(3, 6))
    teeth = [(x, -half - (i % 2) * s.between(0.06, 0.16)) for i, x in enumerate(steps)]
    s.shape([(0, half), (length - 0.1, half), (length, 0), *teeth, (0, -half)], metal, 0)
    s.box(bow + 0.1, 0, length - 0.15, 0.035, toned(metal, 0.75))
    s.box(bow - 0.1, -half - 0.08, bow + 0.12, half + 0.08, metal)
    s.oval(0, 0, bow, bow * s.between(0.95, 1.2), s.colour() if s.between(0, 1) < 0.4 else metal)
    hole = s.between(0.09, 0.2)
    s.oval(hole - bow + 0.12, 0, hole, hole, None)


def mushroom(s: Sketch) -> None:
    flesh, cap = s.colour((25, 50), (0.08, 0.3), (0.85, 0.95)), s.colour((0, 40), (0.55, 0.9))
    stem, height = s.between(0.16, 0.26), s.between(0.85, 1.2)
    width, dome, lean = s.between(0.72, 0.95), s.between(0.55, 0.8), s.between(-0.12, 0.12)
    s.oval(0, height + 0.02, 0.76 * width, 0.13, toned(flesh, 0.75))
    foot = [(lean + 1.5 * stem, 0), (lean - 1.5 * stem, 0)]
    s.shape([(-stem, height + 0.2), (stem, height + 0.2), (stem, 0.6), *foot, (-stem, 0.6)], flesh)
    s.symmetric([(1.12 * width, height - 0.03), (0.6 * width, height + dome)], cap)
    for x in np.linspace(-0.55, 0.55, s.rng.integers(0, 6)):
        spot = s.between(0.05, 0.1)
        y = height + dome * s.between(0.25, 0.8 - 0.6 * abs(x))
        s.oval(x * width, y, 1.2 * spot, spot, CREAM)


def pear(s: Sketch) -> None:
    skin, stalk = s.colour((35, 95), (0.55, 0.85)), s.colour((20, 35), value=(0.3, 0.5))
    belly, neck, top = s.between(0.62, 0.76), s.between(0.26, 0.36), s.between(1.4, 1.7)
    bend, leaf = s.between(-0.2, 0.2), s.between(0.4, 0.6) * s.rng.choice([-1, 1])
    tip = [(bend - 0.04, top + 0.3), (bend + 0.04, top + 0.32)]
    s.shape([(-0.035, top - 0.1), *tip, (0.035, top - 0.1)], stalk, 0.08)
    if s.between(0, 1) < 0.6:
        blade = [(0, 0), (0.3 * leaf, 0.28), (1.2 * leaf, 0.24), (0.7 * leaf, -0.04)]
        s.shape(np.add(blade, (0, top + 0.04)), s.colour((95, 135), value=(0.45, 0.65)), 0.2)
    s.symmetric([(0.45, 0), (belly, 0.5), (neck + 0.06, 0.63 * top), (neck - 0.04, top)], skin)
    for _ in range(s.rng.integers(3, 9)):
        s.oval(s.between(-0.4, 0.4), s.between(0.2, 0.7), 0.012, 0.012, toned(skin, 0.8))


def plane(s: Sketch) -> None:
    hull, trim = s.colour(saturation=(0.0, 0.45), value=(0.8, 0.92)), s.colour()
    span, sweep, chord = s.between(0.85, 1.1), s.between(0.15, 0.5), s.between(0.38, 0.52)
    girth, engine, fin = s.between(0.11, 0.16), s.between(0.34, 0.44), s.between(0.32, 0.44)
    for x in (-engine, engine):
        s.oval(x, 0.36 - sweep * engine / span, 0.06, 0.15, STEEL)
    s.symmetric(
        [(0, 0.36), (span, 0.3 - sweep), (span, 0.15 - sweep), (0, 0.3 - chord)], trim, 0.04
    )
    s.symmetric([(0, -0.64), (fin, -0.9), (fin, -1), (0, -0.92)], trim, 0.04)
    s.symmetric([(0.03, 1.05), (girth, 0.8), (girth, -0.4), (0.04, -1.1)], hull)
    s.oval(0, 0.74, 0.6 * girth, 0.05, DARK)
    s.oval(0, -0.8, 0.018, 0.2, trim)


OBJECTS: dict[str, Callable[[Sketch], None]] = {
    draw.__name__: draw for draw in (car, cup, fish, guitar, key, mushroom, pear, plane)
}
