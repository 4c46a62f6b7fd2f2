"""Remake the pictures of the command and of plots.md: python docs/make_images.py"""

import io
import re
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image  # comes with Matplotlib

from bregcore.cli import main

DOCS = Path(__file__).resolve().parent
COLORS = 128  # a palette makes the files a third of the size, and looks the same


def draw_all() -> None:
    for command in ("demo", "experiment"):
        with redirect_stdout(io.StringIO()):
            if status := main([command, "--plot", f"{command}.png"]):
                raise SystemExit(status)
    page = (DOCS / "plots.md").read_text("utf-8")
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)), {})


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, chdir(scratch):
        draw_all()
        for path in Path().glob("*.png"):
            with Image.open(path) as image:
                small = image.convert("RGB").quantize(COLORS, Image.Quantize.FASTOCTREE)
            small.save(DOCS / "images" / path.name, optimize=True)
