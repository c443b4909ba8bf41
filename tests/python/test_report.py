"""The HTML report, as headless Chromium renders it."""

import json
import shutil
import subprocess
from dataclasses import dataclass, field
from html.parser import HTMLParser

import numpy as np
import pytest

from support import COMMAND, build, normal, save, save_samples

MARKUP = "</script><img src=x onerror=\"document.title='injected'\"><!--<script>"
MOST_ROWS = 100


@dataclass
class Element:
    tag: str
    attributes: dict
    text: str = ""
    descendants: list = field(default_factory=list)

    def all(self, tag):
        return [element for element in self.descendants if element.tag == tag]

    def by_id(self, name):
        return next(element for element in self.descendants if element.attributes.get("id") == name)


class DomParser(HTMLParser):
    VOID_TAGS = ("meta", "input", "img")

    def __init__(self):
        super().__init__()
        self.open = [Element("document", {})]

    def handle_starttag(self, tag, attrs):
        element = Element(tag, dict(attrs))
        for ancestor in self.open:
            ancestor.descendants.append(element)
        if tag not in self.VOID_TAGS:
            self.open.append(element)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        for element in self.open:
            element.text += data


def render(path):
    chromium = shutil.which("chromium")
    assert chromium, "these tests need chromium on the PATH"
    options = ["--headless", "--no-sandbox", "--enable-logging=stderr", "--dump-dom"]
    result = subprocess.run(
        [chromium, *options, f"--user-data-dir={path.parent / 'profile'}", path.as_uri()],
        capture_output=True,
        encoding="utf-8",
        timeout=120,
        check=True,
    )
    # A script's exception and a breach of the page's policy both go to the console.
    assert ":CONSOLE" not in result.stderr
    parser = DomParser()
    parser.feed(result.stdout)
    return parser.open[0]


def explain(model, samples, folder):
    path, page = save(model, folder / "model.onnx"), folder / "out.html"
    data = save_samples(samples, folder / "samples")
    result = subprocess.run(
        [COMMAND, "explain", path, "--as", "fp16", "--data", data, "--report", page],
        capture_output=True,
        text=True,
    )
    assert result.returncode in (0, 1), result.stderr
    return render(page)


def overflowing():
    return build("square = Mul(x, x) y = Div(square, x)", "float[2, 8] x")


def large_samples():
    return [{"x": np.abs(x) + 300} for x in normal(4, 2, 8)]


def test_an_overflow_is_named_as_the_first_cause(tmp_path):
    page = explain(overflowing(), large_samples(), tmp_path)
    assert page.by_id("title").text == "model.onnx"
    assert page.by_id("status").text == "Over budget"
    assert "infinite" in page.by_id("figures").text
    cause = page.by_id("causes").all("li")[0].text
    assert "Overflow" in cause
    assert "square" in cause
    assert "65,504" in cause
    # A canvas gets its size when it is drawn.
    assert [int(canvas.attributes["width"]) > 0 for canvas in page.all("canvas")] == [True, True]


def test_names_from_the_model_stay_text(tmp_path):
    model = overflowing()
    square, divide = model.graph.node
    square.name = square.output[0] = divide.input[0] = MARKUP
    divide.output[0] = model.graph.output[0].name = f"{MARKUP}\u202e"
    page = explain(model, large_samples(), tmp_path)
    assert MARKUP in page.by_id("causes").text
    assert MARKUP in page.by_id("node-rows").text
    assert MARKUP + r"\u{202e}" in page.by_id("outputs").text
    assert not page.all("img")
    assert len(page.all("script")) == 2
    assert "injected" not in page.all("title")[0].text


def test_five_thousand_nodes_are_shown_a_page_at_a_time(tmp_path):
    names = ["x", *(f"t{index}" for index in range(4999)), "y"]
    body = " ".join(f"{names[index + 1]} = Tanh({names[index]})" for index in range(5000))
    page = explain(build(body, "float[2, 8] x"), [{"x": x} for x in normal(4, 2, 8)], tmp_path)
    assert page.by_id("node-count").text == "5,000 nodes"
    assert 0 < len(page.by_id("node-rows").all("tr")) <= MOST_ROWS
    assert len(page.descendants) < 2000


def test_a_conversion_shows_speed_against_error(tmp_path):
    nodes = [f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(8)]
    weights = {f"w{i}": normal(64, 64, scale=1 / 8, seed=i) for i in range(8)}
    model = save(build(" ".join(nodes), "float[n, 64] x0", "x8", **weights), tmp_path / "m.onnx")
    data = save_samples([{"x0": x} for x in normal(16, 32, 64)], tmp_path / "samples")
    options = ["--to", "int8", "--budget", "2%", "--json", "--report", tmp_path / "out.html"]
    result = subprocess.run(
        [COMMAND, "convert", model, "--data", data, "-o", tmp_path / "out.onnx", *options],
        capture_output=True,
        check=True,
    )
    plans = json.loads(result.stdout)["trade_offs"]
    section = render(tmp_path / "out.html").by_id("trade-offs")
    assert "hidden" not in section.attributes
    assert int(section.all("canvas")[0].attributes["width"]) > 0
    assert "A budget of 3% would give" in section.by_id("another-percent").text
    rows = section.by_id("trade-off-rows").all("tr")
    assert len(rows) == sum(plan["speed_measured"] for plan in plans) > 2
    [chosen] = [row.text for row in rows if row.text.startswith("Chosen")]
    assert f"{next(plan['speedup'] for plan in plans if plan['chosen']):.2f}" in chosen


@pytest.mark.parametrize("is_recorded", [False, True], ids=["in names", "in metadata"])
def test_nodes_are_grouped_by_the_users_modules(is_recorded, tmp_path):
    body = "a = MatMul(x, w) b = Softmax(a) c = MatMul(b, w) y = Softmax(c)"
    model = build(body, "float[64, 64] x", w=normal(64, 64, scale=0.2))
    for index, node in enumerate(model.graph.node):
        layer, part = f"layer.{index // 2}", ("dense", "attention")[index % 2]
        node.name = f"node_{index}" if is_recorded else f"/net/layer/{layer}/{part}/{node.op_type}"
        if is_recorded:
            scopes = ["", "net", f"net.{layer}", f"net.{layer}.{part}", "call"]
            node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(scopes))
    page = explain(model, [{"x": x} for x in normal(4, 64, 64)], tmp_path)
    rows = [[cell.text for cell in row.all("td")] for row in page.by_id("module-rows").all("tr")]
    layers = [f"net.layer.{i}{part}" for i in (0, 1) for part in ("", ".dense", ".attention")]
    assert [row[0] for row in rows] == ["net", *layers]
    assert rows[0][1:3] == ["4 of 4", "100%"]
    assert all(cell.endswith("s") for row in (rows[0], rows[1], rows[4]) for cell in row[3:])
    assert "narrowcast (" in page.by_id("module-caption").text
