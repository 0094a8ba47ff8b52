import inspect
import re
import runpy

import pytest
from samples import missing_lines
from support import ROOT

API = runpy.run_path(str(ROOT / "docs/make_api.py"))


@pytest.mark.parametrize("name", ["parameters", "api"])
def test_the_generated_pages_are_current(name):
    page = runpy.run_path(str(ROOT / f"docs/make_{name}.py"))["page"]()
    assert (ROOT / f"docs/{name}.md").read_text("utf-8").strip() == page, "Run `make docs`."


def faults(thing):
    opening, items = API["sections"](thing)
    headings = [heading.partition(":")[0] for heading, text in items.get("Parameters", []) if text]
    described = {name for heading in headings for name in re.findall(r"\w+", heading)}
    given = API["parameters"](thing)
    found = ["no summary"] * (not opening)
    if given is not None:
        found += sorted(described ^ {each.name for each in given})
    if inspect.isroutine(thing) and inspect.signature(thing).return_annotation is not None:
        # With nothing to take, a summary that opens with "Return" says it all.
        found += ["no Returns"] * ("Returns" not in items and bool(given or not opening.startswith("Return")))
    return found


def test_public_functions_document_each_parameter_and_their_result():
    def undocumented(size: int) -> int:
        """Has only a summary."""

    assert faults(undocumented) == ["size", "no Returns"]
    assert {name: found for name, thing in API["public"]().items() if (found := faults(thing))} == {}


def test_links_lead_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [page.parent / link for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert [link for link in links if not link.exists()] == []


@pytest.mark.parametrize(
    ("sample", "agrees"),
    [
        ("scored 0.47 [0.33, 0.58]", True),
        ("Of 20 runs, 46% lock in.\n...\nnone 0.10", True),
        ("Of 20 runs, ...", True),
        ("scored 0.48 [0.33, 0.58]", False),
        ("random 0.45 [0.33, 0.58]", False),
        ("Of 21 runs, 45% lock in.", False),
        ("none 0.10\nscored 0.45 [0.33, 0.58]", False),
    ],
)
def test_a_sample_agrees_only_with_the_same_words_and_near_numbers(sample, agrees):
    printed = "Of 20 runs, 45%\nlock in.\n\n  scored   0.45 [0.33, 0.58]\n  none     0.10\n"
    assert (missing_lines(sample, printed) == []) == agrees
