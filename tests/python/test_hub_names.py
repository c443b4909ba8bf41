"""What is taken for a model of the hub. tests/hub has the tests that need its libraries."""

import importlib.util
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import narrowcast
from narrowcast import _hub


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("owner/name", True),
        ("timm/resnet18.a1_in1k", True),
        ("owner/name.onnx", False),
        ("here/name", False),
        ("./name", False),
        ("/owner/name", False),
        ("a/b/c", False),
        ("name", False),
    ],
)
def test_a_missing_file_is_not_sent_to_the_hub(name, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("here").mkdir()
    assert _hub.names_hub_model(name) == expected


@pytest.mark.parametrize(
    ("architecture", "file", "expected"),
    [
        ("BertModel", "model.safetensors", True),
        ("BertModel", "model.onnx", True),
        ("LlamaForCausalLM", "model.safetensors", True),
        ("LlamaForCausalLM", "model.onnx", False),
        ("BertModel", "notes.txt", False),
    ],
)
def test_an_exported_language_model_is_no_hub_folder(architecture, file, expected, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"architectures": [architecture]}))
    (tmp_path / file).touch()
    assert _hub.names_hub_model(tmp_path) == expected


def test_without_the_extra_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(narrowcast.Error, match=r"pip install 'narrowcast\[hub\]'"):
        narrowcast.convert("owner/name", ["a text"])


def test_an_export_goes_when_its_process_is_killed():
    script = (
        "from narrowcast._workspace import *; w = Workspace(); print(w.path, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        folder = Path(process.stdout.readline().strip())
        (folder / "model.onnx").touch()
        process.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 60
    while folder.exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not folder.exists()
