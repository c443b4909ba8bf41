"""Copy the `magika` package's model into a folder, with samples made from this project's files."""

import argparse
import shutil
from importlib import metadata
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parent.parent
END = 1024
PADDING = 256


def features(content: bytes) -> NDArray[np.int32]:
    """A file's first and last bytes, as the model was trained to read them."""
    head, tail = content.lstrip()[:END], content.rstrip()[-END:]
    middle = [PADDING] * (2 * END - len(head) - len(tail))
    return np.array([[*head, *middle, *tail]], np.int32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    (folder / "samples").mkdir(parents=True, exist_ok=True)
    model = metadata.distribution("magika").locate_file("magika/models/standard_v3_3/model.onnx")
    shutil.copyfile(str(model), folder / "magika.onnx")
    patterns = ("*.md", "*.toml", "docs/*", "scripts/*", "cmake/*", "cli/*", "src/report/page/*")
    files = sorted(path for pattern in patterns for path in ROOT.glob(pattern) if path.is_file())
    for index, path in enumerate(files):
        np.savez(folder / "samples" / f"{index}.npz", bytes=features(path.read_bytes()))


if __name__ == "__main__":
    main()
