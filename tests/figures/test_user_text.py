import warnings
from xml.etree import ElementTree

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

from entrench.analysis.latex import escape
from entrench.figures import user_text
from entrench.figures.publication.figure import add_legend, name_rows, panels
from entrench.figures.style import save_figure, set_title, styled

RARE = "\U00030ede\U00030edd"  # Han letters that ordinary fonts lack.


@pytest.fixture(autouse=True)
def only_matplotlibs_fonts(monkeypatch):
    own = [font for font in font_manager.fontManager.ttflist if "mpl-data" in font.fname]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", own)
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    for cached in user_text._installed_fonts, user_text._further_fonts, user_text._warn_once:
        cached.cache_clear()


@styled()
def named(name):
    figure, axes = panels(1, 2, 3)
    set_title(figure, f"title {name}")
    axes[0, 0].plot([f"category {name}"], [1], label=f"legend {name}")
    name_rows(axes[0, 1], [f"row {name}"])
    add_legend(figure)
    return figure


def test_control_characters_are_spelt_out_wherever_a_name_stands(tmp_path):
    with warnings.catch_warnings(action="error", category=UserWarning):
        for ending in "svg", "pdf", "png":
            save_figure(named("a\x07\t<\ud800"), tmp_path / f"named.{ending}")
    texts = set(ElementTree.parse(tmp_path / "named.svg").getroot().itertext())
    assert {f"{place} a(U+0007) <(U+D800)" for place in ("title", "category", "legend", "row")} <= texts


def test_a_missing_font_is_mentioned_once_and_an_svg_keeps_the_text(tmp_path):
    with pytest.warns(UserWarning, match="No installed font") as said:
        for ending in "svg", "pdf", "png":
            save_figure(named(RARE), tmp_path / f"named.{ending}")
    assert sum(each.category is UserWarning for each in said) == 1
    assert f"row {RARE}" in (tmp_path / "named.svg").read_text("utf-8")


def test_a_newly_installed_font_that_has_the_letters_is_used(tmp_path, monkeypatch):
    font, glyphs = FontBuilder(1000), [".notdef", "letter"]
    font.setupGlyphOrder(glyphs)
    font.setupCharacterMap(dict.fromkeys(map(ord, RARE), "letter"))
    font.setupGlyf({name: TTGlyphPen(None).glyph() for name in glyphs})
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Rare Han", "styleName": "Regular"})
    font.setupOS2(usWeightClass=400)
    font.setupPost()
    font.save(tmp_path / "rare.ttf")
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [str(tmp_path / "rare.ttf")])
    with warnings.catch_warnings(action="error", category=UserWarning):
        for ending in "png", "svg":
            save_figure(named(RARE), tmp_path / f"named.{ending}")
    assert (tmp_path / "named.svg").read_text("utf-8").count("Rare Han") == 4


def test_wide_letters_count_twice_in_a_line():
    assert user_text.wrap("模型模型模型 ab", 8) == "模型模型\n模型 ab"


def test_latex_keeps_what_it_can_set_and_spells_out_the_rest():
    assert escape("Łe\u0301 a--b \x07模") == "Łé a-{}-b (U+0007)(U+6A21)"
