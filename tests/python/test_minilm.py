"""A real model, and the demo that converts it. Only these tests use the network."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from onnxruntime.transformers import optimizer

import narrowcast
import sentences
from support import MODES, peer, relative_error


@pytest.fixture(scope="module")
def minilm():
    return sentences.fetch_minilm()


def demo(folder, **environment):
    script = Path(sentences.__file__).with_name("demo.py")
    arguments = [sys.executable, script, folder]
    return subprocess.check_output(arguments, env=os.environ | environment, text=True)


@pytest.mark.parametrize("mode", MODES)
def test_agrees_with_onnxruntime(minilm, mode):
    path, tokenizer = minilm
    ours, theirs = narrowcast.InferenceSession(path, mode=mode), peer(path)
    for batch, length in [(1, None), (3, None), (1, 1), (2, 37), (1, 128)]:
        feeds = sentences.encode(tokenizer, sentences.FOR_VERIFYING[:batch], length)
        [got], [expected] = ours.run(None, feeds), theirs.run(None, feeds)
        assert got.shape == expected.shape
        assert relative_error(got, expected) <= 1e-4


@pytest.mark.slow
def test_demo(minilm, tmp_path):
    assert f"Model: {sentences.REPOSITORY}" in demo(tmp_path)
    assert (tmp_path / "model.int8.onnx").stat().st_size <= 0.4 * minilm[0].stat().st_size


def test_demo_without_a_network(tmp_path):
    cache = str(tmp_path / "empty")
    assert "no network" in demo(tmp_path, HF_HUB_OFFLINE="1", HF_HOME=cache, HF_HUB_CACHE=cache)
    assert (tmp_path / "model.int8.onnx").stat().st_size < (tmp_path / "small.onnx").stat().st_size


def test_as_onnxruntimes_transformer_optimiser_writes_it(minilm, tmp_path):
    path, tokenizer = minilm
    fused = optimizer.optimize_model(str(path), "bert", num_heads=12, hidden_size=384, opt_level=0)
    assert fused.get_fused_operator_statistics()["Attention"] == 6
    fused.save_model_to_file(str(tmp_path / "fused.onnx"))
    feeds = sentences.encode(tokenizer, sentences.FOR_VERIFYING[:3], None)
    [got] = narrowcast.InferenceSession(tmp_path / "fused.onnx").run(None, feeds)
    assert relative_error(got, peer(tmp_path / "fused.onnx").run(None, feeds)[0]) <= 1e-4
