"""Compare all three modes with ONNX Runtime: check_agreement.py FOLDER...

Each folder holds model.onnx, and samples in eval/. Where the two engines disagree, ONNX's own
evaluator decides, running the model in FP64.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import narrowcast

TOLERANCE = 1e-4
Outputs = list[NDArray[Any]]


class GlobalMaxPool(OpRun):
    """The evaluator's own is right only for images of rank 4."""

    def _run(self, x: NDArray[Any]) -> tuple[NDArray[Any]]:
        return (x.max(axis=tuple(range(2, x.ndim)), keepdims=True),)


def fp64_evaluator(path: Path) -> ReferenceEvaluator:
    model = onnx.load(path)
    for weight in model.graph.initializer:
        if weight.data_type == TensorProto.FLOAT:
            wide = numpy_helper.to_array(weight).astype(np.float64)
            weight.CopyFrom(numpy_helper.from_array(wide, weight.name))
    for attribute in (a for node in model.graph.node for a in node.attribute):
        if (attribute.name, attribute.i) == ("to", TensorProto.FLOAT):
            attribute.i = TensorProto.DOUBLE
    return ReferenceEvaluator(model, new_ops=[GlobalMaxPool])


def outputs_of(session: Any, samples: list[dict[str, NDArray[Any]]]) -> Outputs:
    """Each output's values over all samples."""
    results = [session.run(None, sample) for sample in samples]
    return [np.concatenate(output, axis=None) for output in zip(*results, strict=True)]


def within_tolerance(title: str, results: dict[str, Outputs], expected: Outputs) -> dict[str, bool]:
    errors = {
        name: np.max(
            [np.linalg.norm(g - e) / np.linalg.norm(e) for g, e in zip(got, expected, strict=True)]
        )
        for name, got in results.items()
    }
    print(f"{title}:", ", ".join(f"{name} {error:.1e}" for name, error in errors.items()))
    return {name: error <= TOLERANCE for name, error in errors.items()}


def agrees(folder: Path) -> bool:
    model = folder / "model.onnx"
    samples = [dict(np.load(path)) for path in sorted((folder / "eval").glob("*.npz"))]
    peer = outputs_of(onnxruntime.InferenceSession(model), samples)
    ours: dict[str, Outputs] = {
        mode: outputs_of(narrowcast.InferenceSession(model, mode=mode), samples)
        for mode in ("fast", "strict", "precise")
    }
    if all(within_tolerance(f"{folder.name} against ONNX Runtime", ours, peer).values()):
        return True
    truth = outputs_of(fp64_evaluator(model), samples)
    close = within_tolerance(f"{folder.name} against FP64", ours | {"ONNX Runtime": peer}, truth)
    return not close.pop("ONNX Runtime") and all(close.values())


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(3)
    verdicts = [agrees(Path(folder)) for folder in sys.argv[1:]]
    print(f"{sum(verdicts)} of {len(verdicts)} models agree")
    sys.exit(0 if verdicts and all(verdicts) else 1)
