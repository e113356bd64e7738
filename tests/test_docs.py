"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest

import parity

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def run(page):
    names = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), names)
    return names


def without_numbers(text):
    return re.sub(r"-?\d[\d.e+-]*", "N", text)


def test_the_readme_shows_the_report_that_its_example_prints(capsys, tmp_path):
    (script := tmp_path / "port.py").write_text(blocks("README.md", "python")[0])
    runpy.run_path(str(script))
    assert without_numbers(capsys.readouterr().out) == without_numbers(blocks("README.md", "text")[0])


@pytest.mark.parametrize(("page", "name"), [("docs/checking.md", "block"), ("docs/deviations.md", "pool")])
def test_a_pages_port_passes(page, name):
    report = parity.check(run(page)[name])
    assert report.ok, report


def test_the_informer_page_runs():
    assert run("docs/informer.md")["forecast"].shape == (3, 7, 6)


def test_the_performance_page_trains_and_forecasts():
    names = run("docs/performance.md")
    assert names["history"][-1] < names["history"][0]
    assert names["forecast"].shape == (256, 24, 1)


def test_the_coverage_page_passes_a_cache_back():
    assert (report := run("docs/coverage.md")["report"]).ok, report


def test_the_transformer_example_passes():
    with pytest.raises(SystemExit) as exit_:
        runpy.run_path(str(ROOT / "examples/transformer_layer.py"), run_name="__main__")
    assert exit_.value.code == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
