"""The zoo's architectures, tiny and with random weights, as PyTorch's two exporters write them.

`scripts/zoo tiny` makes the files, so these tests need no PyTorch.
"""

import lzma
from pathlib import Path

import numpy as np
import onnx
import pytest

import narrowcast
from support import assert_agrees, convert, error_in_peer, normal

FILES = sorted(Path(__file__).with_name("zoo").glob("*.onnx.xz"))


def tokens(seed, *shape):
    return np.random.default_rng(seed).integers(3, 64, shape)


def text(seed, batch, length):
    mask = np.ones((batch, length), np.int64)
    mask[1:, -2:] = 0
    return {"input_ids": tokens(seed, batch, length), "attention_mask": mask}


def decoding_step(seed, batch, length):
    past, new = [(0, length), (length, 1), (length, 3)][seed % 3]
    names = [f"past.{layer}.{part}" for layer in range(2) for part in ("key", "value")]
    return {
        "input_ids": tokens(seed, batch, new),
        "attention_mask": np.ones((batch, past + new), np.int64),
        "position_ids": np.tile(np.arange(past, past + new), (batch, 1)),
    } | dict(zip(names, normal(4, batch, 2, past, 8, seed=seed), strict=True))


def sample(network, seed):
    batch, length = 1 + seed % 2, 5 + seed % 7
    answer = {"decoder_input_ids": tokens(seed, batch, length - 2)}
    return {
        "bert": text(seed, batch, length) | {"token_type_ids": tokens(seed, batch, length) % 2},
        "gpt2": decoding_step(seed, batch, length),
        "t5": text(seed, batch, length) | answer,
        "vit": {"pixel_values": normal(batch, 3, 16, 16, seed=seed)},
        "resnet": {"pixel_values": normal(batch, 3, 32, 32, seed=seed)},
        "detr": {"pixel_values": normal(batch, 3, 40, 8 * length, seed=seed)},
        "whisper": {"input_features": normal(batch, 8, 40, seed=seed)} | answer,
        "wav2vec2": {"input_values": normal(batch, 100 * length, seed=seed)},
        "vits": text(seed, batch, length),
    }[network]


@pytest.fixture(params=FILES, ids=lambda path: path.name.removesuffix(".onnx.xz"))
def exhibit(request):
    """A model and its samples."""
    model = onnx.load_from_string(lzma.decompress(request.param.read_bytes()))
    return model, [sample(request.param.name.split(".")[0], seed) for seed in range(48)]


def test_agrees_with_onnxruntime(exhibit):
    model, samples = exhibit
    for feeds in samples[:3]:
        assert_agrees(model, feeds)


@pytest.mark.parametrize(("to", "share"), [("fp16", 0.9), ("int8", 0.5)])
def test_converts_within_the_default_budget(exhibit, to, share, tmp_path):
    model, samples = exhibit
    result, narrowed = convert(model, samples[:32], tmp_path, to=to)
    if model.graph.output[0].name == "waveform":
        # Its durations decide its length and stay wide, and so does much of a vocoder in int8.
        assert "a tensor's size is rounded from its result" in {n.reason for n in result.wide_nodes}
        assert result.narrow_share > 0
    else:
        assert result.narrow_share >= share
    assert error_in_peer(model, narrowed, samples[32:]) <= result.budget


def test_explain_accounts_for_the_error(exhibit):
    model, samples = exhibit
    found = narrowcast.explain(model.SerializeToString(), samples=samples[:2], as_format="int8")
    assert found.error > 0
    assert sum(cause.share for cause in found.causes) > 0.8
