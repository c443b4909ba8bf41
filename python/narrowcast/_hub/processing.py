"""Turning text, pictures and sound into a model's inputs, with its own processor."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from narrowcast._core import Error, Model
from narrowcast._hub import Job, media, read_config

# A name, and arrays by input.
Sample = tuple[str, Mapping[str, Any]]

# Texts are padded as a server pads so many that it runs together.
_BATCH = 8
# Each sample costs memory and time, and this many make a margin small. More texts share samples.
_MOST_SINGLE_TEXTS = 256
_CLIP_SECONDS = 30


def _longest_text(tokenizer: Any, folder: Path) -> int:
    positions = read_config(folder).get("max_position_embeddings")
    if tokenizer.model_max_length < 1e9:  # It has an enormous number for "not known".
        return int(
            min(tokenizer.model_max_length, positions if isinstance(positions, int) else 1e9)
        )
    # Some models keep two positions for padding.
    return positions - 2 if isinstance(positions, int) else 512


def _from_texts(found: media.Found, folder: Path, inputs: list[str], job: Job) -> Iterator[Sample]:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    # Repeats go now, since padding could make them differ.
    texts = list({text: name for name, text in media.read_texts(found)}.items())
    rows = min(_BATCH, 2 ** math.ceil(math.log2(max(len(texts) / _MOST_SINGLE_TEXTS, 1))))
    options = {
        "truncation": True,
        "padding": "max_length" if job.length else False,
        "max_length": job.length or _longest_text(tokenizer, folder),
        "return_token_type_ids": "token_type_ids" in inputs,
    }
    rows, together = (
        (1, max(len(texts), 1)) if job.needs_one_shape or job.length else (rows, _BATCH)
    )
    for first in range(0, len(texts), together):
        batch = texts[first : first + together]
        arrays = dict(
            tokenizer.pad([tokenizer(*t, **options) for t, _ in batch], return_tensors="np")
        )
        arrays["position_ids"] = np.maximum(arrays["attention_mask"].cumsum(1) - 1, 0)
        for row in range(0, len(batch), rows):
            yield batch[row][1], {name: array[row : row + rows] for name, array in arrays.items()}


def _readable(
    found: media.Found, read: Callable[[Path], Any], warnings: list[str]
) -> Iterator[tuple[str, Any]]:
    for file in found.files:
        try:
            contents = read(file)
        except ImportError:
            raise
        except Exception as error:  # A decoder may raise anything for a damaged file.
            warnings.append(f"left out {found.name_of(file)}, which cannot be read: {error}")
        else:
            yield found.name_of(file), contents


def _from_pictures(found: media.Found, folder: Path, warnings: list[str]) -> Iterator[Sample]:
    from transformers import AutoImageProcessor

    processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    for name, picture in _readable(found, media.read_picture, warnings):
        yield (
            name,
            {key: np.asarray(x) for key, x in processor(picture, return_tensors="pt").items()},
        )


def _from_sound(found: media.Found, folder: Path, warnings: list[str]) -> Iterator[Sample]:
    from transformers import AutoFeatureExtractor

    extractor = AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)
    rate = extractor.sampling_rate
    for name, sound in _readable(found, lambda file: media.read_sound(file, rate), warnings):
        clips = np.array_split(sound, math.ceil(len(sound) / (_CLIP_SECONDS * rate)))
        for number, clip in enumerate(clips, 1):
            arrays = extractor(clip, sampling_rate=rate, return_tensors="np")
            yield name if len(clips) == 1 else f"{name} part {number}", arrays


def write_samples(
    found: media.Found, folder: Path, model: Path, out: Path, warnings: list[str], job: Job
) -> None:
    """`folder` has the processor's files, and `out` gets an .npz file for each sample."""
    ports = json.loads(Model.load(model).summary_json())["inputs"]
    types = {port["name"]: port["type"] for port in ports}
    takes = "text" if "input_ids" in types else "pictures" if "pixel_values" in types else "sound"
    if takes != found.kind:
        raise Error(f"{found.root} holds {found.kind}, but the model takes {', '.join(types)}")
    if found.kind == "text":
        samples = _from_texts(found, folder, list(types), job)
    else:
        samples = (_from_pictures if takes == "pictures" else _from_sound)(found, folder, warnings)
    out.mkdir()
    for number, (name, arrays) in enumerate(samples):
        if missing := [key for key in types if key not in arrays]:
            raise Error(f"{found.kind} gives no {media.listed(missing)}; give .npz samples instead")
        feeds: dict[str, Any] = {key: np.asarray(arrays[key], kind) for key, kind in types.items()}
        label = name.replace("/", " ")[-50:]
        np.savez(out / f"{number} {label}.npz", **feeds)
    if not any(out.iterdir()):
        raise Error("; ".join([f"{found.root} has no sample", *warnings[-3:]]))
