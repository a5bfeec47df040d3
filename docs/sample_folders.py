"""Draw the tutorial's folders of shapes: train/, field/ in fog, and labelled/ with a new class."""

import random
from pathlib import Path

from PIL import Image, ImageDraw

CORNERS = {"triangle": 3, "square": 4, "pentagon": 5, "disc": 40}


def draw(folder: str, shapes: list[str], count: int, fog: float = 0) -> None:
    """Write images into the folder, in which `{}` stands for the shape."""
    for shape in shapes:
        for _ in range(count):
            image = Image.new("RGB", (32, 32), tuple(random.choices(range(60), k=3)))
            circle = (random.uniform(14, 18), random.uniform(14, 18), random.uniform(10, 13))
            colour, turn = tuple(random.choices(range(150, 256), k=3)), random.uniform(-8, 8)
            ImageDraw.Draw(image).regular_polygon(circle, CORNERS[shape], turn, colour, width=0)
            path = Path(folder.format(shape), f"{random.randrange(10**8):08}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.blend(image, Image.new("RGB", (32, 32), "white"), fog).save(path)


if __name__ == "__main__":
    random.seed(0)
    draw("train/{}", ["triangle", "square", "disc"], 100)
    draw("field", ["triangle", "square", "disc"], 50, fog=0.8)
    draw("labelled/{}", list(CORNERS), 15, fog=0.8)
