"""Convert Whisper-tiny and explain Kokoro, each within 3 GB of peak resident memory, and convert a
language model of 1.5 billion weights within three times its size in fp16.

It needs the `zoo` extra. The models and their samples are made once, in the folder given.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
sys.path += [str(ROOT / "benchmarks"), str(ROOT / "examples")]
# A child's peak starts at its parent's, so a small process starts the command and reports on it.
LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(os.waitstatus_to_exitcode(status), 1024 * usage.ru_maxrss)
"""


def whisper(folder: Path) -> list[object]:
    # Only this model needs PyTorch.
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
    from zoo.kokoro import prepare

    return ["explain", prepare(folder), "--data", folder, "--as", "fp16"]


def language_model(folder: Path) -> list[object]:
    """Random weights in the shape of Qwen2.5-1.5B. It needs 20 GB of disk."""
    from random_decoder import Decoder

    if not (folder / "original/config.json").exists():
        sizes = {"vocabulary": 151_936, "width": 1536, "inner_width": 8960, "layers": 28}
        Decoder(heads=12, key_heads=2, context=32_768, **sizes).save(folder / "original")  # type: ignore[arg-type]
    sentences = (ROOT / "examples/sentences.txt").read_text().replace("\n", " ")
    lines = (sentences[start : start + 128] for start in range(0, 16 * 128, 128))
    (folder / "texts.txt").write_text("\n".join(lines))
    options = "--data", folder / "texts.txt", "--to", "int4", "-o", folder / "int4"
    return ["convert", folder / "original", *options]


# With the most bytes that each may take.
MODELS = {
    "whisper-tiny": (whisper, 3e9),
    "kokoro": (kokoro, 3e9),
    "language": (language_model, 9e9),
}


def check(name: str, folder: Path) -> bool:
    prepare, limit = MODELS[name]
    arguments = prepare(folder)
    command = ["narrowcast", *map(str, arguments)]
    print(*command, flush=True)
    start = time.monotonic()
    output = subprocess.check_output([sys.executable, "-Sc", LAUNCHER, *command], text=True)
    *report, figures = output.splitlines()
    status, peak = map(int, figures.split())
    print(*report, f"{name}: {peak / 1e9:.2f} GB, {time.monotonic() - start:.0f} s", sep="\n")
    # `explain` exits with 1 when it finds the model over its budget.
    finished = status == 0 or (arguments[0] == "explain" and status == 1 and bool(report))
    return finished and peak <= limit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=ROOT / "build/zoo")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    failed = [name for name in options.models if not check(name, options.folder / name)]
    sys.exit(f"failed, or over its limit: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
