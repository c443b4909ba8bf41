"""Convert Whisper-tiny and explain Kokoro, each within 3 GB of peak resident memory.

It needs the `zoo` extra. The models and their samples are made once, in the folder given.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

ROOT = Path(__file__).parent.parent
LIMIT = 3e9
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
PHONEMES = (
    "ðə fˈɛɹi lˈiːvz æt sˈɛvən, sˌoʊ wiː ʃˌʊd biː æt ðə hˈɑːɹbɚ baɪ sˈɪks.",  # noqa: RUF001
    "ˌaʊɚ tɹˈeɪn wʌz hˈɛld aʊtsˈaɪd ðə stˈeɪʃən.",  # noqa: RUF001
)
# A child's peak starts at its parent's, so a small process starts the command and reports on it.
LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(os.waitstatus_to_exitcode(status), 1024 * usage.ru_maxrss)
"""


def whisper(folder: Path) -> list[object]:
    # Only this model needs PyTorch.
    sys.path += [str(ROOT / "benchmarks"), str(ROOT / "examples")]
    from zoo.exhibits import EXHIBITS

    model = EXHIBITS["whisper-tiny"].prepare(folder)
    return [
        "convert",
        model,
        "--data",
        folder / "given",
        "--to",
        "int8",
        "-o",
        folder / "int8.onnx",
    ]


def kokoro(folder: Path) -> list[object]:
    """Its style is a seeded vector, in place of one of the published voices."""
    tokenizer = json.loads(Path(hf_hub_download(KOKORO, "tokenizer.json")).read_bytes())
    style = np.random.default_rng(0).normal(0, 0.15, (1, 256)).astype(np.float32)
    folder.mkdir(parents=True, exist_ok=True)
    for index, phonemes in enumerate(PHONEMES):
        ids = np.array([[tokenizer["model"]["vocab"][letter] for letter in f"${phonemes}$"]])
        np.savez(folder / f"{index}.npz", input_ids=ids, style=style, speed=np.ones(1, np.float32))
    return ["explain", hf_hub_download(KOKORO, "onnx/model.onnx"), "--data", folder, "--as", "fp16"]


MODELS = {"whisper-tiny": whisper, "kokoro": kokoro}


def check(name: str, arguments: list[object]) -> bool:
    command = ["narrowcast", *map(str, arguments)]
    print(*command, flush=True)
    start = time.monotonic()
    output = subprocess.check_output([sys.executable, "-Sc", LAUNCHER, *command], text=True)
    *report, figures = output.splitlines()
    status, peak = map(int, figures.split())
    print(*report, f"{name}: {peak / 1e9:.2f} GB, {time.monotonic() - start:.0f} s", sep="\n")
    # `explain` exits with 1 when it finds the model over its budget.
    finished = status == 0 or (arguments[0] == "explain" and status == 1 and bool(report))
    return finished and peak <= LIMIT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=ROOT / "build/zoo")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    failed = [
        name for name in options.models if not check(name, MODELS[name](options.folder / name))
    ]
    sys.exit(f"failed, or over {LIMIT / 1e9:g} GB: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
