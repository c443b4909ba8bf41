"""The rows of the comparison between engines: a workload, and the files that each may use."""

import argparse
import hashlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import narrowcast
import peer_files
import workloads
from engines import ENGINES, ONNX_RUNTIME, OPENVINO, OURS, Run
from workloads import ALL_NARROW, Workload, made

Files = dict[str, list[Path]]


@cache
def _build_name() -> str:
    """Differs between builds of narrowcast, so that none is timed on another's conversions."""
    library = Path(narrowcast.__file__).with_name("lib") / "libnarrowcast.so"
    return hashlib.sha256(library.read_bytes()).hexdigest()[:12]


@dataclass(frozen=True)
class Contest:
    workload: Workload
    files: Files


class Judge:
    """Measures an engine's error against ONNX Runtime's on the original model."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._right = workloads.first_outputs(workload, ENGINES[ONNX_RUNTIME](workload.model, 0))

    def error(self, run: Run) -> float:
        difference = workloads.first_outputs(self._workload, run) - self._right
        return float(np.linalg.norm(difference) / np.linalg.norm(self._right))


@dataclass(frozen=True)
class Subject:
    """A model, and the ways to narrow it. `architecture` is for ONNX Runtime's optimiser."""

    name: str
    load: Callable[[], Workload]
    folder: Path
    architecture: str | None = None

    def _file(self, suffix: str, write: Callable[..., object], model: Path, *args: Any) -> Path:
        return made(self.folder / f"{self.name}.{suffix}", lambda path: write(model, path, *args))

    def converted(self, label: str, **options: Any) -> Path:
        def write(model: Path, path: Path) -> None:
            with warnings.catch_warnings(action="ignore"):
                narrowcast.convert(model, self.load().samples, **options).save(path)

        return self._file(f"{label}.{_build_name()}.onnx", write, self.load().model)

    def for_onnxruntime(self) -> list[Path]:
        """The original, and last what its optimiser makes of a transformer."""
        model, optimize = self.load().model, peer_files.optimize_with_onnxruntime
        if not self.architecture:
            return [model]
        return [model, self._file("optimized.onnx", optimize, model, self.architecture)]

    def _against_fp32(self, ours: Path) -> Contest:
        theirs = {ONNX_RUNTIME: self.for_onnxruntime(), OPENVINO: [self.load().model]}
        return Contest(self.load(), {OURS: [ours]} | theirs)

    def fp32(self) -> Contest:
        return self._against_fp32(self.load().model)

    def auto(self) -> Contest:
        return self._against_fp32(self.converted("auto", to="auto", budget="5%"))

    def int8_for_onnxruntime(self) -> list[Path]:
        quantize = peer_files.quantize_with_onnxruntime
        return [
            self._file(f"onnxruntime{index}.onnx", quantize, model, self.load().samples)
            for index, model in enumerate(self.for_onnxruntime())
        ]

    def blocks_for_onnxruntime(self, bits: int) -> Path:
        compress = peer_files.compress_with_onnxruntime
        return self._file(f"blocks{bits}.onnx", compress, self.for_onnxruntime()[-1], bits)

    def int8_for_openvino(self) -> Path:
        quantize, workload = peer_files.quantize_with_openvino, self.load()
        return self._file("int8.xml", quantize, workload.model, workload.samples)

    def weights_for_openvino(self, bits: int) -> Path:
        compress = peer_files.compress_with_openvino
        return self._file(f"weights{bits}.xml", compress, self.load().model, bits)

    def int8(self) -> Contest:
        """All of it is narrowed, by each engine's own tool. All may run the ONNX files."""
        files = [self.converted("int8", to="int8", budget=ALL_NARROW), *self.int8_for_onnxruntime()]
        for_openvino = [self.int8_for_openvino(), files[1]]
        return Contest(self.load(), {OURS: files[:2], ONNX_RUNTIME: files, OPENVINO: for_openvino})

    def weights(self, bits: int, peers: Sequence[str] = (ONNX_RUNTIME, OPENVINO)) -> Contest:
        """Each engine runs its own file, and our budget is the smaller of their errors."""
        workload, fused = self.load(), self.for_onnxruntime()[-1]
        files = {OPENVINO: [self.weights_for_openvino(bits)]}
        if bits == 16:
            ours = self.converted("weights16", to="fp16", weights_only=True)
            return Contest(workload, {OURS: [ours], ONNX_RUNTIME: [ours, fused]} | files)
        files[ONNX_RUNTIME] = [self.blocks_for_onnxruntime(bits)]
        if bits == 8:
            quantize = peer_files.quantize_with_onnxruntime
            files[ONNX_RUNTIME] += [self._file("dynamic.onnx", quantize, fused, workload.samples)]
        judge, files = Judge(workload), {name: files[name] for name in peers}
        budget = min(judge.error(ENGINES[name](paths[0], 0)) for name, paths in files.items())
        label = f"weights{bits}.{'+'.join(peers)}"
        ours = self.converted(label, to=f"int{bits}", budget=f"{100 * budget}%", weights_only=True)
        return Contest(workload, {OURS: [ours]} | files)


def _first_few(folder: Path) -> Workload:
    workload = workloads.in_folder(folder)
    return replace(workload, timed=workload.timed[:8])


def subjects(folder: Path, cases: Sequence[Path]) -> dict[str, Subject]:
    def subject(name: str, load: Callable[..., Workload], *args: Any, kind: str = "") -> Subject:
        return Subject(name, cache(partial(load, *args)), folder, kind)

    def minilm(*lengths: int) -> Subject:
        return subject("MiniLM", workloads.minilm, lengths, kind="bert")

    classifiers = {
        "ResNet-50": "microsoft/resnet-50",
        "MobileNetV2": "timm/mobilenetv2_100.ra_in1k",
        "ResNet-18": "timm/resnet18.a1_in1k",
    }
    decoders = {"GPT-2": "openai-community/gpt2", "DistilGPT2": "distilbert/distilgpt2"}
    return (
        {n: subject(n, workloads.classifier, hub, folder) for n, hub in classifiers.items()}
        | {"MiniLM, 128 tokens": minilm(128), "MiniLM, 16 tokens": minilm(16)}
        | {"MiniLM, changing lengths": minilm(23, 9, 61, 14, 37, 110, 18, 45)}
        | {
            f"{n} decoding": subject(n, workloads.decoder, hub, folder, kind="gpt2")
            for n, hub in decoders.items()
        }
        | {case.name: subject(case.name, _first_few, case) for case in cases}
    )


def contests(folder: Path, cases: Sequence[Path]) -> Iterator[tuple[str, Callable[[], Contest]]]:
    """Each row's name, and what prepares it."""
    wide = subjects(folder, cases)
    # These show whether the gains carry over within a family.
    resnet18, distilgpt2 = wide.pop("ResNet-18"), wide.pop("DistilGPT2 decoding")
    yield from ((f"{name}, fp32", each.fp32) for name, each in wide.items())
    for name in ("ResNet-50", "MobileNetV2", "MiniLM, 128 tokens"):
        yield f"{name}, int8", wide[name].int8
    gpt2 = wide["GPT-2 decoding"]
    yield "GPT-2 decoding, fp16", partial(gpt2.weights, 16)
    yield "GPT-2 decoding, int8", partial(gpt2.weights, 8)
    for peer in (ONNX_RUNTIME, OPENVINO):  # Their errors are far apart.
        yield f"GPT-2 decoding, int4 as {peer}'s", partial(gpt2.weights, 4, [peer])
    yield from ((f"{name}, auto", each.auto) for name, each in wide.items())
    yield "ResNet-18, fp32", resnet18.fp32
    yield "ResNet-18, int8", resnet18.int8
    yield "DistilGPT2 decoding, fp16", partial(distilgpt2.weights, 16)


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="*", type=Path, help="folders: model.onnx, calib and eval")
    parser.add_argument("--rows", default="", help="a regular expression that picks rows by name")
    parser.add_argument("--folder", type=Path, default=Path("build/benchmark"))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    return parser
