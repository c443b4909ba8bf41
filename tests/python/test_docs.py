"""The manual's commands and Python examples, run on small models under the names that they use."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import narrowcast
from random_decoder import Decoder
from support import COMMAND, build, command, mlp, mlp_samples, normal, save, save_samples

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = (
    "convert",
    "verify",
    "explain",
    "run",
    "bench",
    "show",
    "generate",
    "kernels",
    "operators",
)


def blocks(page, *languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", page.read_text(), re.M | re.S)


def commands_in(page):
    text = "\n".join(blocks(page, "sh", "console"))
    # One model takes an example's whole run to make, and those of the hub need PyTorch.
    return [
        line
        for line in re.findall(r"^(?:\$ )?narrowcast (.*)", text, re.M)
        if "fashion" not in line and not re.match(r"\w+ [\w-]+/", line)
    ]


def sentence(seed):
    ids = np.random.default_rng(seed).integers(0, 50, (1, 6))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


@pytest.fixture(scope="module")
def language_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("language")
    lines = (ROOT / "examples/sentences.txt").read_text().splitlines()
    (folder / "texts.txt").write_text("\n".join(lines[:50]))
    (folder / "more_texts.txt").write_text("\n".join(lines[50:100]))
    original = Decoder(layers=1).save(folder / "smollm")
    narrowcast.convert(original, folder / "texts.txt", to="int4").save(folder / "smollm-small")
    return folder


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, language_files):
    monkeypatch.chdir(tmp_path)
    encoder = build(
        """a = Add(input_ids, token_type_ids) i = Mul(a, attention_mask)
        e = Gather(table, i) y = MatMul(e, w)""",
        ", ".join(f"int64[batch, sequence_length] {name}" for name in sentence(0)),
        table=normal(50, 32),
        w=normal(32, 32),
    )
    for name in ("model", "small", "magika", "optimised", "quantised"):
        save(encoder, f"{name}.onnx")
    save_samples(map(sentence, range(24)), Path("samples"))
    save_samples(map(sentence, range(24, 48)), Path("more_samples"))
    inputs = "float[1, 8] input, float[1, 8] state, int64 sr"
    for name in ("vad", "vad_small"):
        save(build("stateN = Add(input, state)", inputs, "stateN"), f"{name}.onnx")
    save(mlp(), "kws.onnx")
    save_samples(mlp_samples(), Path("clips"))
    np.save("frames.npy", normal(20, 1, 8))
    shutil.copytree(language_files, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands_in(page)], ids=lambda page: page.name
)
def test_commands(page):
    for line in commands_in(page):
        command(*shlex.split(line.partition(" > ")[0], comments=True), program=COMMAND)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_example_in_each_help(name):
    example = command(name, "--help").stdout.partition("Example: narrowcast ")[2]
    command(*shlex.split(example), program=COMMAND)


@pytest.mark.parametrize("words", [[], ["tosa"]])
def test_the_other_helps_have_an_example(words):
    assert "Example: narrowcast" in command(*words, "--help").stdout


@pytest.mark.parametrize("page", ["README.md", "docs/library.md"])
def test_python_examples(page):
    names = {"narrowcast": narrowcast, "model": "model.onnx", "feeds": sentence(0)}
    names |= {"samples": "samples", "other_samples": "more_samples"}
    names |= zip(("ids", "mask", "types"), sentence(0).values(), strict=True)
    for block in blocks(ROOT / page, "python"):
        exec(block, names)
    assert names["outputs"][0].shape == (1, 6, 32)


def test_the_examples_for_language_models():
    names = {"narrowcast": narrowcast}
    for block in blocks(ROOT / "docs/language_models.md", "python"):
        exec(block, names)
    assert names["logits"].shape == (len(names["ids"]), 600)
    assert names["result"].within_budget


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([\w./]+)[#)]", page.read_text()):
        assert (page.parent / target).exists(), target
