"""The real models that the benchmarks use, with real inputs. Files are made once, in a folder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnxruntime import quantization

import narrowcast
import sentences
from sentences import Feeds

RESNET = "microsoft/resnet-50"
# Loose enough that every product with weights is int8, so that int8 kernels are what is timed.
ALL_NARROW = "1000%"


@dataclass(frozen=True)
class Workload:
    name: str
    model: Path
    samples: list[Feeds]
    timed: Feeds


def minilm() -> Workload:
    model, tokenizer = sentences.fetch_minilm()
    samples = [sentences.encode(tokenizer, [text]) for text in sentences.FOR_CONVERTING]
    timed = sentences.encode(tokenizer, [" ".join(sentences.FOR_VERIFYING)], length=128)
    return Workload("MiniLM", model, samples, timed)


def photographs(
    count: int,
    size: tuple[int, int] = (224, 224),
    mean: Sequence[float] = (0.485, 0.456, 0.406),
    deviation: Sequence[float] = (0.229, 0.224, 0.225),
) -> Iterator[Feeds]:
    """Crops of the photographs that ship with scikit-image. The defaults are ImageNet's."""
    from skimage import data, transform

    rng = np.random.default_rng(0)
    images = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
    for index in range(count):
        image = images[index // 2 % len(images)]
        side = rng.integers(224, min(image.shape[:2]))
        top, left = (rng.integers(0, length - side) for length in image.shape[:2])
        crop = transform.resize(image[top : top + side, left : left + side], size)
        pixels = (crop - mean) / deviation
        yield {"pixel_values": pixels.transpose(2, 0, 1)[None].astype(np.float32, order="C")}


def export_resnet(path: Path) -> None:
    import torch
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained(RESNET).eval()
    example = (torch.zeros(1, 3, 224, 224),)
    program = torch.onnx.export(model, example, input_names=["pixel_values"], verbose=False)
    program.save(path, external_data=False)


def resnet(folder: Path) -> Workload:
    model = folder / "ResNet-50.onnx"
    if not model.exists():
        export_resnet(model)
    samples = list(photographs(16))
    return Workload("ResNet-50", model, samples, samples[0])


def int8_by_narrowcast(workload: Workload, folder: Path) -> Path:
    path = folder / f"{workload.name}.narrowcast.onnx"
    if not path.exists():
        result = narrowcast.convert(workload.model, workload.samples, to="int8", budget=ALL_NARROW)
        result.save(path)
    return path


class _Reader:
    def __init__(self, samples: list[Feeds]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Feeds | None:
        return next(self._samples, None)


def quantize_with_onnxruntime(
    model: Path, path: Path, samples: list[Feeds], per_channel: bool = True
) -> None:
    """As its documentation advises: dynamic ranges for transformers, static for convolutions."""
    options = {"per_channel": per_channel, "reduce_range": True}
    if "input_ids" in samples[0]:
        quantization.quantize_dynamic(model, path, **options)
    else:
        reader, codes = _Reader(samples), quantization.QuantType.QUInt8
        quantization.quantize_static(model, path, reader, activation_type=codes, **options)


def int8_by_onnxruntime(workload: Workload, folder: Path) -> Path:
    path = folder / f"{workload.name}.onnxruntime.onnx"
    if not path.exists():
        quantize_with_onnxruntime(workload.model.resolve(), path, workload.samples)
    return path
