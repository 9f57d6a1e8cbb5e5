"""The limits of a cell's results."""

import struct

import pytest

from limits.edges import KIB, MIB
from sandgate import Cell
from sandgate.deepagents import SandgateBackend

SHOWN = """
class Shown:
    def __init__(self, text, png=0):
        self.text, self.png = text, png
    def __repr__(self):
        return "x" * self.text
    def _repr_png_(self):
        return bytes(self.png) or None
"""
# A result's size includes the names of its formats and their framing.
FRAMING_BYTES = 100


@pytest.mark.parametrize(("size", "whole"), [(MIB, True), (MIB + 1, False)])
def test_plain_text(box, size, whole):
    assert (box.run_code(f"{SHOWN}Shown({size})").value == "x" * size) == whole


@pytest.mark.parametrize(("size", "kept"), [(2 * MIB - FRAMING_BYTES, True), (2 * MIB, False)])
def test_one_result(box, size, kept):
    [result] = box.run_code(f"{SHOWN}Shown(1, {size})").results
    assert ("image/png" in result) == kept


@pytest.mark.parametrize(("count", "truncated"), [(4, False), (5, True)])
def test_all_results(box, count, truncated):
    size = 2 * MIB - FRAMING_BYTES
    ran = box.run_code(f"{SHOWN}for _ in range({count}): display(Shown(1, {size}))")
    sizes = [len(result["image/png"]) for result in ran.results]
    assert (sizes, ran.truncated) == ([size] * 4, truncated)


@pytest.mark.parametrize(("size", "whole"), [(64 * KIB, True), (64 * KIB + 1, False)])
def test_text_for_a_model(box, size, whole):
    text = box.exec_annotated(Cell(f"{SHOWN}Shown({size})"), timeout=60).text
    assert (text == "x" * size + "\n") == whole


@pytest.mark.parametrize(("count", "told"), [(10, False), (11, True)])
def test_images_for_a_model(box, count, told):
    code = f"{SHOWN}for _ in range({count}): display(Shown(1, 1))"
    text, *images = SandgateBackend(box).code_tool().invoke({"code": code})
    assert (len(images), "Only the first 10" in text["text"]) == (10, told)


def test_a_figures_longer_side(create, analysis_image):
    box = create(image=analysis_image)

    def width(pixels):
        code = f"""
import matplotlib.pyplot as plt
plt.figure(figsize=({pixels} / 100, 1), dpi=100).add_axes((0, 0, 1, 1)).axis("off")
plt.show()
"""
        [result] = box.run_code(code).results
        return struct.unpack_from(">I", result["image/png"], 16)[0]

    # The figure gets a small margin.
    widths = [width(pixels) for pixels in (1900, 2000, 4000)]
    assert widths == pytest.approx([1900, 2000, 2000], abs=30)
