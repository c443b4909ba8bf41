"""Models from the Hugging Face hub, and the text, pictures and sound that people have for them.

The other modules of this package run in a process of their own. That keeps PyTorch's memory and
threads out of a conversion, and our settings for those libraries out of the user's program.
"""

import atexit
import dataclasses
import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from narrowcast._core import Error, Model
from narrowcast._telemetry import NO_TELEMETRY
from narrowcast._workspace import Workspace

_ID = re.compile(r"[A-Za-z0-9][\w.-]*/\w[\w.-]*")
_MODEL_FILES = {".onnx", ".tosa", ".ort", ".pb", ".json", ".tflite", ".pt", ".safetensors", ".gguf"}
_NEEDED = "optimum", "onnx", "torch", "transformers"


def read_config(folder: Path) -> dict[str, object]:
    try:
        return dict(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise Error(f"{folder / 'config.json'}: {error}") from None


def writes_text(config: dict[str, object]) -> bool:
    return re.search("ForCausalLM|LMHeadModel", str(config.get("architectures"))) is not None


def names_hub_model(model: str | os.PathLike[str]) -> bool:
    """Whether it is an id, or a folder in the hub's layout that is not a language model's."""
    path = Path(model)
    if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises for a name that is too long.
        if not (path / "config.json").is_file():
            return False
        if not (path / "model.onnx").exists():
            return any(any(path.glob(files)) for files in ("*.safetensors", "*.bin", "onnx/*.onnx"))
        config = read_config(path)
        return "architectures" in config and not writes_text(config)
    # The name of a file that is missing must not go to the hub.
    is_local = os.path.lexists(path.parent) or path.suffix.lower() in _MODEL_FILES
    return _ID.fullmatch(os.fspath(model)) is not None and not is_local


@dataclasses.dataclass
class Job:
    model: str
    data: str | None
    task: str | None
    needs_one_shape: bool
    # Of every text, where a narrowed model has fixed that.
    length: int | None
    workspace: str


@dataclasses.dataclass
class Prepared:
    """An ONNX file or a language model's folder, and samples that narrowcast reads."""

    model: str
    data: str | None
    # The user's files that they were made from.
    sources: list[str]
    warnings: list[str]


def _fixed_length(model: Model | None) -> int | None:
    for port in json.loads(model.summary_json())["inputs"] if model else ():
        match port:
            case {"name": "input_ids", "shape": [_, int(length)]}:
                return length
    return None


def prepare(
    workspace: Workspace,
    model: str | os.PathLike[str],
    data: str | os.PathLike[str] | None,
    task: str | None,
    target: str,
    narrowed: Model | None,
) -> Prepared:
    name = os.fspath(model)
    if not all(map(importlib.util.find_spec, _NEEDED)):
        what = "is a folder" if Path(name).is_dir() else "is no file, and may be a model"
        raise Error(
            f"{name} {what} of the Hugging Face hub; "
            "to export it, run: pip install 'narrowcast[hub]'"
        )
    job = Job(
        name,
        None if data is None else os.fspath(data),
        task,
        target in ("qnn", "tosa", "c"),
        _fixed_length(narrowed),
        str(workspace.path),
    )
    # -P: a script in the current folder must not stand in for a library.
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__, json.dumps(dataclasses.asdict(job))],
        env=os.environ | NO_TELEMETRY,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if not (workspace.path / "result.json").exists():
        last = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise Error(f"cannot export {name}: {last}")
    result = json.loads((workspace.path / "result.json").read_bytes())
    if "error" in result:
        raise Error(result["error"])
    return Prepared(**result)


def prepare_for_command(
    model: Path, data: Path | None, task: str | None, target: str, narrowed: Path | None
) -> Prepared | None:
    if not names_hub_model(model):
        return None
    print(f"exporting {model} with Optimum", file=sys.stderr, flush=True)
    workspace = Workspace()
    atexit.register(workspace.close)
    other = Model.load(narrowed) if narrowed and narrowed.is_file() else None
    return prepare(workspace, model, data, task, target, other)
