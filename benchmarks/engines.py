"""narrowcast, ONNX Runtime and OpenVINO behind one call, each with its settings for latency."""

import itertools
import json
import multiprocessing
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import narrowcast

Run = Callable[[dict[str, Any]], list[Any]]


def peer_session(model: Path | bytes, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def openvino_has_bf16() -> bool:
    import openvino

    return "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def openvino_session(model: Path, threads: int, precision: str | None = "f32") -> Run:
    """With no `precision`, it runs an fp32 model in bf16 where the processor has that."""
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,  # It would pin this thread, which the others use too.
    }
    if precision:
        settings["INFERENCE_PRECISION_HINT"] = precision
    compiled = openvino.Core().compile_model(model, "CPU", settings)
    # Two take turns, so that one's results can be the other's inputs without a copy.
    requests = itertools.cycle([compiled.create_infer_request() for _ in range(2)])
    return lambda feeds: list(
        next(requests).infer(feeds, share_inputs=True, share_outputs=True).to_tuple()
    )


OURS, ONNX_RUNTIME, OPENVINO = "narrowcast", "ONNX Runtime", "OpenVINO"
ENGINES: dict[str, Callable[[Path, int], Run]] = {
    OURS: lambda model, n: partial(narrowcast.InferenceSession(model, threads=n).run, None),
    ONNX_RUNTIME: lambda model, n: partial(peer_session(model, n).run, None),
    OPENVINO: openvino_session,
}


def profile(model: Path, feeds: dict[str, Any], threads: int) -> dict[str, Any]:
    """The results of `narrowcast bench --profile`, which measures the machine's limits."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "sample.npz"), allow_pickle=False, **feeds)
        command = [sys.executable, "-m", "narrowcast", "bench", str(model), f"--data={folder}"]
        options = ["--profile", "--json", "--seconds=0.3", f"--threads={threads}"]
        return dict(json.loads(subprocess.check_output(command + options)))


def _peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _measure(engine: str, model: Path, job: Callable[[Run], object]) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as folder:  # Each engine sets itself up on its first model.
        graph = narrowcast.GraphBuilder()
        graph.output("y", graph.op("Relu", graph.input("x", "float32", [1])))
        graph.build().save(first := Path(folder, "first.onnx"))
        ENGINES[engine](first, 1)
    Path("/proc/self/clear_refs").write_text("5")  # Sets the peak to what is in use now.
    before, start = _peak_bytes(), time.perf_counter()
    run = ENGINES[engine](model, 2)
    ends = [time.perf_counter()]
    for _ in range(3):
        job(run)
        ends.append(time.perf_counter())
    return ends[1] - start - (ends[3] - ends[2]), _peak_bytes() - before


def footprint(engine: str, model: Path, job: Callable[[Run], object]) -> tuple[float, int]:
    """In a new process: the seconds of loading and of what the first job takes more than a later
    one, and the most bytes that they add."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as process:
        return min(process.submit(_measure, engine, model, job).result() for _ in range(2))
