"""Convert the same models with narrowcast and with other tools, and judge every file alike.

Each folder holds model.onnx, with samples to convert on in calib/ and to judge on in eval/.
MiniLM is always included.
"""

import argparse
import contextlib
import io
import logging
import math
import signal
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nncf
import numpy as np
import onnx
import onnxruntime
from onnxconverter_common import auto_mixed_precision
from onnxruntime import quantization
from onnxruntime.transformers import float16

import narrowcast
import peer_files
import sentences
import workloads
from sentences import Feeds

BUDGETS = {"fp16": 0.01, "int8": 0.05}
MOST_SECONDS = 120


@dataclass(frozen=True)
class Case:
    name: str
    model: Path
    calibration: list[Feeds]
    evaluation: list[Feeds]


def folder_case(folder: Path) -> Case:
    workload = workloads.in_folder(folder)
    return Case(folder.name, workload.model, workload.samples, workload.timed)


def minilm_case() -> Case:
    model, tokenizer = sentences.fetch_minilm()
    calibration, evaluation = (
        [sentences.encode(tokenizer, [text]) for text in texts]
        for texts in (sentences.FOR_CONVERTING, sentences.FOR_VERIFYING)
    )
    return Case("MiniLM", model.resolve(), calibration, evaluation)


def results_of(model: onnx.ModelProto, samples: list[Feeds]) -> list[Any]:
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return [session.run(None, sample) for sample in samples]


def relative_error(got: list[Any], expected: list[Any]) -> float:
    """The worst output's, over all samples."""
    joined = [[np.concatenate(o, axis=None) for o in zip(*r, strict=True)] for r in (got, expected)]
    errors = [np.linalg.norm(g - e) / np.linalg.norm(e) for g, e in zip(*joined, strict=True)]
    return float(np.nan_to_num(np.max(errors), nan=math.inf))


def at_opset_13(case: Case) -> onnx.ModelProto:
    """The other tools need it for per-channel scales."""
    model = onnx.load(case.model)
    if next(o.version for o in model.opset_import if not o.domain) >= 13:
        return model
    model.ir_version = max(model.ir_version, 7)
    weights = {weight.name for weight in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    return onnx.version_converter.convert_version(model, 13)


def by_narrowcast(to: Any) -> Callable[[Case, Path], None]:
    return lambda case, path: narrowcast.convert(case.model, case.calibration, to=to).save(path)


def by_onnxruntime(case: Case, path: Path) -> None:
    onnx.save(at_opset_13(case), path)
    quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
    try:
        peer_files.quantize_with_onnxruntime(path, path, case.calibration)
    except ValueError:  # Its per-channel code fails on some biases.
        peer_files.quantize_with_onnxruntime(path, path, case.calibration, per_channel=False)


def by_onnxruntime_fp16(case: Case, path: Path) -> None:
    onnx.save(float16.convert_float_to_float16(at_opset_13(case), keep_io_types=True), path)


def by_nncf(case: Case, path: Path) -> None:
    model = at_opset_13(case)
    expected = dict(
        zip(map(id, case.calibration), results_of(model, case.calibration), strict=True)
    )

    def score(candidate: onnx.ModelProto, items: Any) -> tuple[float, list[float]]:
        samples = list(items)
        got, right = results_of(candidate, samples), [expected[id(s)] for s in samples]
        each = [1 - relative_error([g], [r]) for g, r in zip(got, right, strict=True)]
        return 1 - relative_error(got, right), each

    data = nncf.Dataset(case.calibration)
    kind = nncf.ModelType.TRANSFORMER if "input_ids" in case.calibration[0] else None
    narrowed = nncf.quantize_with_accuracy_control(
        model, data, data, score, max_drop=BUDGETS["int8"], model_type=kind
    )
    onnx.save(narrowed, path)


def by_mixed_precision(case: Case, path: Path) -> None:
    """It takes one sample."""
    narrowed = auto_mixed_precision.auto_convert_mixed_precision(
        at_opset_13(case),
        case.calibration[0],
        lambda expected, got: relative_error([got], [expected]) <= BUDGETS["fp16"],
        keep_io_types=True,
    )
    onnx.save(narrowed, path)


TOOLS = [
    ("fp16", "narrowcast", by_narrowcast("fp16")),
    ("fp16", "ONNX Runtime", by_onnxruntime_fp16),
    ("fp16", "auto mixed precision", by_mixed_precision),
    ("int8", "narrowcast", by_narrowcast("int8")),
    ("int8", "ONNX Runtime", by_onnxruntime),
    ("int8", "NNCF", by_nncf),
]


def judge(case: Case, convert: Callable[[Case, Path], None], path: Path) -> str:
    start = time.perf_counter()
    signal.alarm(MOST_SECONDS)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            convert(case, path)
        seconds = time.perf_counter() - start
        verdict = narrowcast.verify(case.model, path, case.evaluation)
    except TimeoutError:
        return f"unfinished | | | over {MOST_SECONDS}"
    except Exception as error:  # A tool that fails is a result.
        logging.error("%s: %s", case.name, error)
        return "fails | | |"
    finally:
        signal.alarm(0)
    size = path.stat().st_size / case.model.stat().st_size
    return f"{verdict.error:.2%} | {verdict.narrow_share:.0%} | {size:.0%} | {seconds:.1f}"


def time_out(*_: object) -> None:
    raise TimeoutError


def main() -> None:
    signal.signal(signal.SIGALRM, time_out)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    onnxruntime.set_default_logger_severity(4)
    nncf.disable_logging()
    print("| Model | Format | Tool | Error | Narrow | Size | Seconds |")
    print("|---|---|---|---|---|---|---|")
    for case in [*map(folder_case, parser.parse_args().folders), minilm_case()]:
        for to, tool, convert in TOOLS:
            with tempfile.TemporaryDirectory() as scratch:
                row = judge(case, convert, Path(scratch, "narrow.onnx"))
            print(f"| {case.name} | {to} | {tool} | {row} |", flush=True)


if __name__ == "__main__":
    main()
