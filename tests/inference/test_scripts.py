"""Class names in scripts other than Latin."""

from pathlib import Path

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

from detector.ops.categories import Category
from detector.viz import fonts
from detector.viz.drawing import draw_boxes
from detector.viz.figures import literal, new_figure, render

CLASSES = [Category(1, "猫"), Category(2, "犬"), Category(7, "แมว"), Category(8, "кот"), Category(9, "cat")]


@pytest.fixture(autouse=True)
def system_font(isolated, monkeypatch):
    """The system's only font has two letters, each a block of its own height, and no digits."""
    glyphs = {}
    for name, height in ((".notdef", 1), ("cat", 700), ("dog", 200)):
        pen = TTGlyphPen(None)
        pen.moveTo((0, 0)), pen.lineTo((0, height)), pen.lineTo((900, height)), pen.lineTo((900, 0)), pen.closePath()
        glyphs[name] = pen.glyph()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap({ord("猫"): "cat", ord("犬"): "dog"})
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Blocks", "styleName": "Regular"})
    builder.setupOS2(), builder.setupPost(), builder.save("blocks.ttf")
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [str(Path("blocks.ttf").absolute())])
    monkeypatch.setattr(font_manager.fontManager, "ttflist", list(font_manager.fontManager.ttflist))
    caches = (fonts._character_maps, fonts._fonts_with, fonts._cover, fonts._warn_once)
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()


def test_a_name_that_no_font_has_becomes_its_id_with_one_warning(caplog):
    for _ in range(2):
        assert fonts.legible_names(CLASSES) == ["猫", "犬", "7", "кот", "cat"]
    assert len(caplog.records) == 1 and "แมว" in caplog.text


def test_boxes_are_captioned_in_the_font_that_has_the_letters():
    def ink(caption):
        drawn = draw_boxes(np.full((200, 200, 3), 255, np.uint8), np.array([[20, 50, 150, 150]]), [0], [caption])
        return (drawn.max(2) < 100).sum()

    assert ink("猫") > 2 * ink("犬") > 0
    assert ink("猫 0.25") > ink("猫") + 30


@pytest.mark.filterwarnings("error:Glyph")
def test_plots_use_that_font_too():
    def plotted(name):
        figure = new_figure(2, 1)
        figure.add_subplot().set_xticks([0, 1], [literal(name), f"{literal(name)} 0.5"])
        return render(figure)

    assert plotted("猫") != plotted("犬")
