"""Finding and reading text, pictures and sound, as people save them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from narrowcast._core import Error
from narrowcast._text import lines_of, read_text

Kind = Literal["text", "pictures", "sound"]
# A text, or two that a model compares.
Text = tuple[str] | tuple[str, str]

_SUFFIXES: dict[Kind, str] = {
    "pictures": ".avif .bmp .gif .heic .heif .jfif .jpeg .jpg .pgm .png .ppm .tif .tiff .webp",
    "sound": ".aac .aif .aiff .flac .m4a .mp3 .oga .ogg .opus .wav .webm .wma",
    "text": ".jsonl .md .txt",
}
_ARRAYS = ".npy", ".npz", ".pb"
_TABLES = ".csv", ".json", ".parquet", ".tsv", ".xls", ".xlsx"


@dataclass(frozen=True)
class Found:
    kind: Kind
    root: Path
    files: list[Path]

    def name_of(self, file: Path) -> str:
        return file.name if file == self.root else str(file.relative_to(self.root))


def listed(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def find(path: Path, warnings: list[str]) -> Found | None:
    """Nothing if `path` holds arrays, which need no preparing."""
    files = [path]
    if path.is_dir():
        hidden = (".", "__MACOSX")
        files = [
            file
            for file in sorted(path.rglob("*"))
            if file.is_file()
            and not any(p.startswith(hidden) for p in file.relative_to(path).parts)
        ]
    elif path.suffix.lower() in _TABLES:
        raise Error(f"{path} may have several columns; save one text on each line, or use .jsonl")
    by_kind = {
        kind: [file for file in files if file.suffix.lower() in suffixes.split()]
        for kind, suffixes in _SUFFIXES.items()
    }
    arrays = sum(file.suffix.lower() in _ARRAYS for file in files)
    if arrays and arrays >= max(len(by_kind["pictures"]), len(by_kind["sound"])):
        return None
    if not path.is_dir() and not any(by_kind.values()):
        by_kind["text"] = files
    # Text beside pictures or sound is their labels or transcripts.
    kind: Kind = "pictures" if len(by_kind["pictures"]) > len(by_kind["sound"]) else "sound"
    if len(by_kind["text"]) > 10 * len(by_kind[kind]):
        kind = "text"
    found = Found(kind, path, by_kind[kind])
    if not found.files:
        raise Error(f"{path} holds no text, pictures, sound or arrays")
    if others := sorted(set(files) - set(found.files)):
        warnings.append(f"left out, as not {kind}: {listed(list(map(found.name_of, others)))}")
    return found


def _text_in(line: str) -> Text:
    match json.loads(line):
        case {"text": str(first), "text_pair": str(second)} | [str(first), str(second)]:
            return first, second
        case {"text": str(text)} | str(text):
            return (text,)
    raise ValueError('expected a string, a list of two, or an object with "text"')


def read_texts(found: Found) -> Iterator[tuple[str, Text]]:
    """With their names. In a folder each file is one text, and otherwise each line."""
    for file in found.files:
        is_json, name = file.suffix.lower() == ".jsonl", found.name_of(file)
        if file != found.root and not is_json and len(found.files) > 1:
            if text := read_text(file).replace("\r\n", "\n").strip():
                yield name, (text,)
            continue
        for number, line in lines_of(file):
            try:
                yield f"{name} line {number}", _text_in(line) if is_json else (line,)
            except ValueError as error:
                raise Error(f"{file}, line {number}: {error}") from None


def read_picture(file: Path) -> Any:
    """Upright and in RGB."""
    import pillow_heif
    from PIL import Image
    from transformers.image_utils import load_image

    pillow_heif.register_heif_opener()
    with Image.open(file) as picture:
        # Pillow would clip 16-bit grey to white.
        is_deep = picture.mode.startswith("I")
        return load_image(picture.convert("I").point(lambda x: x / 257) if is_deep else picture)


def read_sound(file: Path, rate: int) -> NDArray[np.float32]:
    """The mean of its channels, at `rate` samples a second."""
    import av

    resampler = av.AudioResampler("fltp", rate=rate)
    with av.open(f"file:{file}") as container:
        frames = (*container.decode(audio=0), None)
        parts = [part.to_ndarray().mean(0) for f in frames for part in resampler.resample(f)]
    return np.concatenate(parts)
