"""Generating with models as they are exported, against ONNX Runtime and the tokenizer."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from tokenizers import Tokenizer

import narrowcast
from language_support import log_softmax, logits_in_onnxruntime, tokens
from random_decoder import END, Decoder
from support import COMMAND, assert_close, command

KINDS = {
    "llama": Decoder(),
    "gpt2": Decoder(like_gpt2=True, key_heads=4),
    "one key head and odd sizes": Decoder(width=60, inner_width=50, heads=5, key_heads=1),
    "window": Decoder(window=270, tied=False),
    "other names": Decoder(inputs=("a", "b", "c"), cache_name="d"),
    "counted positions": Decoder(inputs=("input_ids", "attention_mask")),
    "counted rows of a table": Decoder(like_gpt2=True, inputs=("input_ids", "attention_mask")),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return Decoder().save(tmp_path_factory.mktemp("llama"))


@pytest.fixture
def generator(folder):
    return narrowcast.Generator(folder, threads=2)


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "copy")


@pytest.mark.parametrize("kind", KINDS)
def test_logits_and_greedy_tokens_are_those_of_onnxruntime(kind, tmp_path):
    folder = KINDS[kind].save(tmp_path)
    generator, expected = narrowcast.Generator(folder, threads=2), logits_in_onnxruntime(folder)
    ids = tokens(600)
    assert_close([generator.logits(ids)], [expected(ids)], tolerance=1e-4)
    written = list(generator.generate(ids[:250], max_tokens=30, stop=()))
    assert written == expected(ids[:250] + written)[249:-1].argmax(-1).tolist()


def test_a_second_turn_reuses_the_cache(generator, folder):
    first = tokens(200)
    second = first + list(generator.generate(first, max_tokens=9, stop=())) + tokens(5, seed=1)
    turn = generator.generate(second, max_tokens=9, stop=())
    assert list(turn) == list(narrowcast.Generator(folder).generate(second, max_tokens=9, stop=()))
    assert turn.counts["reused_tokens"] >= 208


def test_generations_may_take_turns(generator):
    def write(seed):
        return generator.generate(tokens(30, seed), max_tokens=12, stop=())

    alone = [list(write(seed)) for seed in range(4)]
    assert np.transpose(list(zip(*map(write, range(4)), strict=True))).tolist() == alone
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda seed: list(write(seed)), range(4))) == alone


def test_threads_may_share_one_text(generator):
    def write():
        return generator.complete("a", max_tokens=400, temperature=3, seed=0, stop=())

    with ThreadPoolExecutor(3) as pool:
        parts = list(pool.map(list, [write()] * 3))
    assert sorted(piece for part in parts for piece in part) == sorted(write())


def test_a_template_may_mark_its_answers(copy):
    (copy / "chat_template.jinja").write_text("a{%- generation %}bc{% endgeneration -%} d")
    assert narrowcast.Generator(copy).chat("x").counts["prompt_tokens"] == 4


def test_endings(generator):
    prompt = tokens(10)
    free = list(generator.generate(prompt, max_tokens=20, stop=()))
    stopped = generator.generate(prompt, stop=[free[5]])
    assert list(stopped) == free[: free.index(free[5])]
    assert stopped.counts["ending"] == "stop_token"
    assert list(generator.generate(prompt, max_tokens=0)) == []
    full = generator.generate(tokens(630), stop=())
    assert len(list(full)) == 10
    assert full.counts["ending"] == "context"
    assert generator.stop_tokens == [END]


@pytest.mark.parametrize(("temperature", "top_p"), [(1, 1), (0.6, 1), (1.5, 0.6)])
def test_draws_follow_the_distribution(generator, folder, temperature, top_p):
    prompt, count = tokens(3), 3000
    expected = np.exp(log_softmax(logits_in_onnxruntime(folder)(prompt)[-1] / temperature))
    order = np.argsort(-expected)
    expected[order[np.searchsorted(np.cumsum(expected[order]), top_p) + 1 :]] = 0
    expected *= count / expected.sum()
    options = {"temperature": temperature, "top_p": top_p, "stop": ()}
    draws = [next(generator.generate(prompt, seed=seed, **options)) for seed in range(count)]
    seen = np.bincount(draws, minlength=len(expected))
    assert not seen[expected == 0].any()
    assert (np.abs(seen - expected) <= 4 * np.sqrt(expected) + 3).all()


def test_a_seed_repeats_a_text(generator):
    def write(seed):
        return list(generator.generate([1], max_tokens=20, temperature=1, seed=seed, stop=()))

    assert write(1) == write(1) != write(2)
    assert write(None) != write(None)


@pytest.mark.parametrize("seed", range(4))
def test_streamed_text_is_that_of_all_its_tokens(generator, folder, seed):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    options = {"max_tokens": 300, "temperature": 3, "seed": seed, "stop": ()}
    ids = generator.generate(tokenizer.encode("<user>Grüß 🙂<end><assistant>").ids, **options)
    pieces = list(generator.chat("Grüß 🙂", **options))
    assert len(pieces) > 100
    assert "".join(pieces) == tokenizer.decode(list(ids))


def test_the_command_streams_and_holds_a_conversation(generator, folder):
    def run(*words, **options):
        return command("generate", folder, "--tokens", 8, *words, program=COMMAND, **options).stdout

    raw = json.loads(run("--prompt", "Hello", "--raw", "--json"))
    assert raw["text"] == "".join(generator.complete("Hello", max_tokens=8))
    assert raw["prompt_tokens"] == 5
    turns = run("--json", "--system", "Be brief.", input="One\r\n\nTwo\n").replace("}\n{", "},{")
    first, second = json.loads(f"[{turns}]")
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "One"}]
    assert first["text"] == "".join(generator.chat(messages, max_tokens=8))
    assert second["reused_tokens"] >= first["prompt_tokens"]
    noisy = run("--prompt", "x", "--temperature", 100, "--seed", 1, "--raw")
    assert all(letter >= " " or letter in "\n\t" for letter in noisy)


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ([], {}, "the prompt is empty"),
        ([1] * 640, {}, "has 640 tokens, but the model's context is 640"),
        ([1, 600], {}, "no token 600"),
        ([-1], {}, "no token -1"),
        ([1], {"temperature": -1}, "temperature"),
        ([1], {"top_p": 0}, "top-p"),
        ([1], {"max_tokens": -1}, "number of tokens"),
    ],
)
def test_bad_requests_are_refused_at_once(generator, prompt, options, message):
    with pytest.raises(narrowcast.Error, match=message):
        generator.generate(prompt, **options)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.onnx", None, "has no model.onnx"),
        ("config.json", None, "config.json"),
        ("config.json", "{", "config.json.*parse error"),
        ("config.json", "{}", "max_position_embeddings"),
        ("tokenizer.json", "{}", "tokenizer.json"),
        ("tokenizer_config.json", "{}", "no chat template"),
        ("chat_template.jinja", "{{ raise_exception('odd roles') }}", "odd roles"),
        ("chat_template.jinja", "{{ messages.__class__.__mro__ }}", "unsafe"),
    ],
)
def test_a_bad_folder_is_named(copy, name, content, message):
    if content is None:
        (copy / name).unlink()
    else:
        (copy / name).write_text(content)
    with pytest.raises(narrowcast.Error, match=message):
        narrowcast.Generator(copy).chat("Hello")


@pytest.mark.parametrize(
    ("op", "change", "message"),
    [
        ("Where", lambda node: node.input.__setitem__(1, node.input[2]), "causal window"),
        ("Softmax", lambda node: setattr(node.attribute[0], "i", 1), "heads are not laid out"),
    ],
)
def test_other_attention_is_refused(copy, op, change, message):
    model = onnx.load(copy / "model.onnx", load_external_data=False)
    change(next(node for node in model.graph.node if node.op_type == op))
    onnx.save(model, copy / "model.onnx")
    with pytest.raises(narrowcast.Error, match=message):
        narrowcast.Generator(copy)
