"""Every form of a report, from one `Report`."""

import dataclasses
import json
from html.parser import HTMLParser

import numpy as np
import pytest
from markdown_it import MarkdownIt
from torch import nn

import parity
from parity.core.report import DeviationResult, Fault, Forecast, LayerResult, Rearrangement, Report, Unreached
from parity.core.runs import Kind, Slot
from parity.core.tolerance import Difference, distance
from parity.reporting import charts
from parity.reporting.heat import heat_map
from tests.twins import Torch

ODD = '</pre></title></svg><img src="x"> {{ 1 }} [l](http://x) **b** | `` \\| \x1b[2J\ud800\n```\n::error::# h'


class Tags(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def difference(expected, actual, name=""):
    return Difference(Slot(Kind.LAYER, name), distance(expected, actual), 1e-9, 1.0, expected, actual)


def full_report(word):
    found = difference(np.zeros((2, 3)), np.array([[0, 1, np.nan], [0, 0, 0]]), word)
    report = Report(
        [Fault(word, word, word, word, difference=found)],
        [word],
        [word],
        {word: word},
        [word],
        config=word,
        command=word,
    )
    return dataclasses.replace(
        report,
        replay=word,
        set_aside={word: 1},
        worst={"float64": np.inf},
        unreached=[Unreached("branch", word, word, word)],
        layers=[LayerResult(word, "float64", np.inf, 1e-13), LayerResult(word, "float32", 0.0, 1e-6)],
        deviations=[DeviationResult(word, word, True, word, 1, Rearrangement(word, (2, 2), [0, 2, 1, 3]))],
        forecasts=[Forecast(word, [word] * 3, [1, 2, 3], [np.nan, 2, 2], np.array([np.nan, 2, np.inf]))],
    )


def saved(word, path):
    full_report(word).save(path, name=word)
    return path.read_text()


def test_the_page_shows_everything_and_needs_nothing_else(tmp_path):
    page = Tags(saved("word", tmp_path / "new" / "r.html"))
    for said in ("MISMATCH", "Proved cause: word", "2 of 6 elements beyond", "2 of 4 are elsewhere", "Forecasts"):
        assert said in page.text
    assert page.tags.count("svg") == 5
    assert [value for name, value in page.attributes if name in ("src", "href")] == ["#report-1"]
    assert ("class", "mark beyond") in page.attributes
    assert not {"script", "link"} & set(page.tags)


def test_users_text_stays_text(tmp_path):
    assert Tags(saved(ODD, tmp_path / "r.html")).tags == Tags(saved("word", tmp_path / "r.html")).tags
    assert Tags(full_report(ODD)._repr_html_()).tags == Tags(full_report("word")._repr_html_()).tags
    render = MarkdownIt("commonmark").enable("table").render
    odd, plain = (Tags(render(saved(word, tmp_path / "r.md"))) for word in (ODD, "word"))
    assert odd.tags == plain.tags
    assert odd.text.count("[l](http://x) **b** | ``") > 10
    for text in (str(full_report(ODD)), saved(ODD, tmp_path / "r.txt")):
        assert all(line.isprintable() and not line.lstrip().startswith("::") for line in text.split("\n"))


def test_json_is_strict(tmp_path):
    (entry,) = json.loads(saved("word", tmp_path / "r.json"), parse_constant=pytest.fail)["reports"]
    assert (entry["result"], entry["first_divergence"], entry["worst"]) == ("MISMATCH", "word", {"float64": None})
    assert entry["faults"][0]["difference"]["heat"]["cells"] == [[0, 1, None], [0, 0, 0]]


def test_a_notebook_gets_a_fragment_and_an_empty_report_is_not_green():
    page = Tags(Report()._repr_html_())
    assert "html" not in page.tags
    assert "COULD NOT CHECK" in page.text


def test_one_wrong_element_of_a_large_tensor_shows_in_the_heat_map():
    actual = np.zeros((10, 96, 100))
    actual[9, 95, 50] = 1
    heat = heat_map(difference(np.zeros_like(actual), actual))
    assert (heat["block"], heat["wrong"], np.argwhere(heat["cells"]).tolist()) == ([20, 3], 1, [[47, 16]])
    assert heat_map(difference(np.zeros(()), np.ones(())))["cells"].tolist() == [[1]]
    assert heat_map(difference(np.zeros(2), np.zeros(3))) is None


def test_a_line_breaks_at_a_gap():
    assert charts.line_path([0, 1, None, 2], (0, 2), 30, 10) == "M0.0 10.0h0L10.0 5.0M30.0 0.0h0"


@pytest.mark.parametrize("only_moves", [True, False])
def test_which_element_lands_where_is_measured(only_moves):
    def right(m, x):  # [H, L, E] -> [L, H·E]
        return m.out(x.transpose(0, 1).reshape(3, 4))

    def upstream(m, x):
        return m.out(x.reshape(3, 4) * (1 if only_moves else 2))

    port = parity.Port(
        reference=lambda c: Torch(upstream, out=nn.Linear(4, 2)),
        port=lambda c, rngs: Torch(right, out=nn.Linear(4, 2)),
        inputs=lambda c: [(2, 3, 2)],
        deviations=[parity.Deviation("merge", reason="", patch=lambda m, c: setattr(m, "_forward", right))],
        modes=["eval"],
    )
    (result,) = parity.check(port).deviations
    origins = [0, 1, 4, 5, 8, 9, 2, 3, 6, 7, 10, 11]
    assert result.confirmed
    assert result.rearrangement == (Rearrangement("layer input of out", (3, 4), origins) if only_moves else None)
    labels = [cell.label for cell in charts.placed_cells({"shape": (3, 4), "origins": origins}, moved=True)]
    assert labels[:4] == ["0,0", "0,1", "1,0", "1,1"]
