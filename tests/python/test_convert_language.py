"""Converting language models. ONNX Runtime judges the results, on texts that were not given."""

import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest

import narrowcast
from language_support import divergence, logits_in_onnxruntime, texts, tokens
from random_decoder import Decoder
from support import COMMAND, assert_close, command

LLAMA = Decoder()
FRESH = texts(12, first_seed=100)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return LLAMA.save(tmp_path_factory.mktemp("original"))


def convert(original, folder, samples=None, **options):
    result = narrowcast.convert(original, samples or texts(24), **options)
    result.save(folder)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    return result


def assert_keeps(budget, original, narrowed, samples=FRESH):
    expected = logits_in_onnxruntime(original)
    for logits in (
        narrowcast.Generator(narrowed).logits,
        logits_in_onnxruntime(narrowed, optimize=True),
    ):
        assert 0 < divergence(expected, logits, samples) <= budget


def test_tighter_budgets_take_more_bits_and_are_kept(original, tmp_path):
    sizes, widths = [], set()
    for budget in (0.5, 0.05, 0.005):
        result = convert(original, tmp_path / str(budget), to="int4", budget=budget)
        assert_keeps(budget, original, tmp_path / str(budget))
        bits = {int(width): n for width, n in result.language["weights_by_bits"].items()}
        sizes.append((tmp_path / str(budget) / "model.onnx").stat().st_size)
        # No bit is wasted, and the tied table is there once. The rest is scales and the graph.
        assert sum(bits.values()) == 600 * 128 + 2 * 128 * (2 * 128 + 2 * 64 + 3 * 192)
        assert sizes[-1] < sum((width + 0.25) * n / 8 for width, n in bits.items()) + 90_000
        widths |= bits.keys()
    assert sizes == sorted(set(sizes))
    assert widths >= {4, 5, 6, 7}


@pytest.mark.parametrize(
    "decoder",
    [
        Decoder(like_gpt2=True, key_heads=4),
        Decoder(tied=False, window=50, inputs=("a", "b"), cache_name="c"),
        Decoder(width=72, inner_width=50, heads=3, key_heads=1),
        Decoder(width=20, inner_width=27, heads=2, key_heads=1),
    ],
    ids=["gpt2", "untied", "short blocks", "narrow"],
)
def test_other_decoders(decoder, tmp_path):
    original = decoder.save(tmp_path / "original")
    convert(original, tmp_path / "small", to="int4", budget=0.02)
    assert_keeps(0.02, original, tmp_path / "small")


def test_the_file_means_the_same_in_every_engine(original, tmp_path):
    result = convert(original, tmp_path, to="int4", budget=0.02, weights_only=True)
    assert (result.language["activations"], result.language["cache"]) == ("fp32", "fp32")
    ids = tokens(40)
    expected = logits_in_onnxruntime(tmp_path)(ids)
    assert_close([narrowcast.Generator(tmp_path).logits(ids)], [expected], tolerance=1e-4)
    session = narrowcast.InferenceSession(tmp_path / "model.onnx")
    feeds = {port.name: np.zeros((1, 2, 0, 32), np.float32) for port in session.get_inputs()}
    feeds |= {"input_ids": [ids], "attention_mask": [[1] * 40], "position_ids": [range(40)]}
    feeds = {name: np.array(value) for name, value in feeds.items()}
    assert_close(session.run(["logits"], feeds)[0], [expected], tolerance=1e-4)


@pytest.fixture(scope="module")
def screened(tmp_path_factory):
    folder = tmp_path_factory.mktemp("screened")
    original = replace(LLAMA, vocabulary=4200).save(folder / "original")
    result = convert(original, folder / "small", texts(24, vocabulary=4200), to="int8", budget=0.2)
    assert result.language["screen_bits"] > 0
    assert (result.language["activations"], result.language["cache"]) == ("int8", "int8")
    return original, folder / "small"


def test_a_screen_scores_the_best_tokens_exactly(screened):
    assert_keeps(0.2, *screened, texts(6, 100, 4200))
    ids = tokens(50, vocabulary=4200)
    rough, exact = (narrowcast.Generator(screened[1], screen=s).logits(ids) for s in (True, False))
    best = np.arange(50), rough.argmax(-1)
    np.testing.assert_allclose(rough[best], exact[best], rtol=1e-5)
    assert np.abs(rough - exact).mean() > 0.01


@pytest.mark.parametrize("sampling", [{}, {"temperature": 0.2, "seed": 3}])
@pytest.mark.parametrize("which", [0, 1], ids=["fp32", "narrowed"])
def test_drafts_and_threads_change_no_token(screened, which, sampling):
    def write(**options):
        generator = narrowcast.Generator(screened[which], **options)
        text = generator.generate(tokens(8) * 4, max_tokens=500, stop=(), **sampling)
        return list(text), text.counts["steps"]

    plain, steps = write(drafts=False, threads=1)
    drafted, fewer_steps = write(threads=2)
    assert drafted == plain
    assert steps == 500
    assert fewer_steps < steps or sampling


def test_generate_chooses_from_the_logits(screened):
    generator = narrowcast.Generator(screened[1], threads=2)
    prompt = tokens(250)
    written = list(generator.generate(prompt, max_tokens=40, stop=()))
    assert written == generator.logits(prompt + written)[249:-1].argmax(-1).tolist()


def test_kept_nodes_stay_wide(original, tmp_path):
    result = convert(original, tmp_path, keep=["*.down", "logits"], budget=0.05)
    assert {node.name for node in result.wide_nodes} == {"0.down", "1.down", "logits"}
    weights = onnx.load(tmp_path / "model.onnx").graph.initializer
    assert [list(w.dims) for w in weights if w.data_type == w.FLOAT].count([192, 128]) == 2
    assert_keeps(0.05, original, tmp_path)


@pytest.mark.parametrize(("metric", "budget"), [("top1", 0.15), ("l2", 0.04)])
def test_other_metrics(original, tmp_path, metric, budget):
    convert(original, tmp_path, metric=metric, budget=budget)
    expected, got = (
        np.concatenate([logits(ids) for ids in FRESH])
        for logits in (logits_in_onnxruntime(original), narrowcast.Generator(tmp_path).logits)
    )
    top1 = (got.argmax(-1) != expected.argmax(-1)).mean()
    l2 = np.linalg.norm(got - expected) / np.linalg.norm(expected)
    assert budget / 8 < {"top1": top1, "l2": l2}[metric] <= budget


def test_a_budget_that_eight_bits_miss(original):
    result = narrowcast.convert(original, texts(24), budget=1e-6)
    assert not result.within_budget
    assert "even with 8 bits" in result.failure


def test_the_commands_read_text_as_people_save_it(original, tmp_path):
    rng = np.random.default_rng(0)
    lines = ["".join(rng.choice(list("abcdefgh éü"), 120)) for _ in range(20)]
    (tmp_path / "clean.txt").write_text("\n".join(lines), encoding="utf-8")
    (tmp_path / "windows.txt").write_text("\r\n\r\n".join(lines), encoding="utf-16", newline="")
    for name in ("clean", "windows"):
        words = "--data", tmp_path / f"{name}.txt", "--budget", 0.05, "-o", tmp_path / name
        assert "bits on average" in command("convert", original, *words, program=COMMAND).stdout
    files = [
        {p.name: p.read_bytes() for p in (tmp_path / n).iterdir()} for n in ("clean", "windows")
    ]
    assert files[0] == files[1]
    assert files[0].keys() == {path.name for path in original.iterdir()} - {"model.onnx_data"}

    words = original, tmp_path / "clean", "--data", tmp_path / "clean.txt", "--json"
    verdict = json.loads(command("verify", *words, program=COMMAND).stdout)
    generator = narrowcast.Generator(tmp_path / "clean")
    ids = [generator.encode(line) for line in lines]
    expected = divergence(logits_in_onnxruntime(original), generator.logits, ids)
    assert verdict["fast_error"] == pytest.approx(expected, rel=1e-3)


def test_only_an_earlier_result_is_replaced(original, tmp_path):
    source = shutil.copytree(original, tmp_path / "source")
    result = narrowcast.convert(source, texts(24), budget=0.5)
    shutil.rmtree(source)
    (tmp_path / "config.json").write_text("mine")
    for folder in (original, tmp_path):
        with pytest.raises(narrowcast.Error, match="no earlier result"):
            result.save(folder)
    assert (tmp_path / "config.json").read_text() == "mine"
    result.save(tmp_path / "small")
    (tmp_path / "small/chat_template.jinja").write_text("{{ raise_exception('stale') }}")
    result.save(tmp_path / "small")
    assert list(narrowcast.Generator(tmp_path / "small").chat("Hello", max_tokens=5, stop=()))


def test_short_lines_give_a_budget_for_long_texts_too(original, tmp_path):
    convert(original, tmp_path, [tokens(4, seed) for seed in range(600)], budget=0.02)
    assert_keeps(0.02, original, tmp_path, [tokens(4, seed) for seed in range(600, 900)])
    assert_keeps(0.02, original, tmp_path)


@pytest.mark.filterwarnings("ignore:.*too little")
def test_samples_may_be_conversations(original, tmp_path):
    turns = [{"role": "user", "content": "a\nb"}, {"role": "assistant", "content": "c"}]
    (tmp_path / "chats.jsonl").write_text(f'{json.dumps({"messages": turns})}\n{{"text": "d\\ne"}}')
    result = narrowcast.convert(original, texts(24), budget=0.5)
    result.save(tmp_path / "small")
    spelled_out, *others = (
        narrowcast.verify(original, tmp_path / "small", samples)
        for samples in (
            ["<user>a\nb<end><assistant>c<end>", "d\ne"],
            tmp_path / "chats.jsonl",
            [turns, "d\ne"],
        )
    )
    assert [verdict.error for verdict in others] == [spelled_out.error] * 2
    assert spelled_out.budget == 0.5


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([], {}, "there is no text"),
        ([[1, 600]], {}, "text 1 has token 600"),
        ("missing.txt", {}, "cannot read missing.txt"),
        ([[1]], {"to": "fp16"}, "not to fp16"),
        ([[1]], {"carry": {"a": "b"}}, "carry is not for a language model"),
    ],
)
def test_bad_input(original, samples, options, message):
    with pytest.raises(narrowcast.Error, match=message):
        narrowcast.convert(original, samples, **options)


def test_little_text_draws_a_warning(original):
    with pytest.warns(UserWarning, match="too little to trust"):
        narrowcast.convert(original, ["A few", "words only."], budget=0.5)
