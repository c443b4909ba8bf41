"""Hold the min/max operators to uTensor's stored results: check_utensor.py FOLDER

FOLDER is TESTS/constants of uTensor's repository. Each stage runs in fast and in strict mode.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import narrowcast
from narrowcast import GraphBuilder, Quantized, Value

Files = list[str]
Build = Callable[..., Sequence[Value]]


@dataclass
class Stage:
    """`build` takes a builder and a value for each input. Files are named without ".idx"."""

    name: str
    folder: str
    build: Build
    inputs: Files
    outputs: Files
    tolerance: float = 0


def three(stem: str) -> Files:
    """Codes, minimum and maximum."""
    return [f"{stem}_{index}" for index in range(3)]


def two(stem: str) -> Files:
    return three(stem)[:2]


def variable(stem: str) -> Files:
    return [f"{stem}_{part}_0" for part in ("quint8_const", "min", "max")]


def quantize(g: GraphBuilder, *operands: Value) -> Quantized:
    return g.quantize_v2(*operands)


def matmul(g: GraphBuilder, *v: Value) -> Quantized:
    return g.quantized_matmul(Quantized(*v[:3]), Quantized(*v[3:]))


def used_range(g: GraphBuilder, *sums: Value) -> tuple[Value, Value]:
    return g.requantization_range(Quantized(*sums))


def requantize(g: GraphBuilder, *v: Value) -> Quantized:
    return g.requantize(Quantized(*v[:3]), *v[3:])


def dequantize(g: GraphBuilder, *codes: Value) -> list[Value]:
    return [g.dequantize(Quantized(*codes))]


def relu(g: GraphBuilder, *codes: Value) -> Quantized:
    return g.quantized_relu(Quantized(*codes))


def quantize_and_relu(g: GraphBuilder, x: Value) -> Quantized:
    return g.quantized_relu(g.quantize_v2(x))


def layer(g: GraphBuilder, *v: Value) -> list[Value]:
    """Every result on the way from codes, weights and a bias to their sum."""
    sums = matmul(g, *v[:6])
    used = g.requantization_range(sums)
    codes = g.requantize(sums, *used)
    product = g.dequantize(codes)
    return [*sums, *used, *codes, product, product + v[6]]


def hidden_layers(g: GraphBuilder, image: Value, *parameters: Value) -> Quantized:
    first = layer(g, *g.quantize_v2(image), *parameters[:4])[-1]
    return quantize_and_relu(g, layer(g, *quantize_and_relu(g, first), *parameters[4:8])[-1])


def network(g: GraphBuilder, *v: Value) -> list[Value]:
    logits = layer(g, *hidden_layers(g, *v[:9]), *v[9:])[-1]
    return [logits, g.op("ArgMax", logits, axis=1, keepdims=0)]


def onnx(op_type: str, **attributes: int) -> Build:
    return lambda g, *operands: [g.op(op_type, *operands, **attributes)]


def with_sizes(op_type: str) -> Build:
    """ONNX takes sizes and axes as int64."""
    return lambda g, x, sizes: [g.op(op_type, x, g.op("Cast", sizes, to="int64"))]


def mlp_stages() -> Iterator[Stage]:
    step = "import-MatMul_eightbit"
    image = f"{step}_quantize_Placeholder"
    inputs = [*three(f"in/{image}"), *variable("in/import-Variable"), "out/import-Variable_1_0"]
    outputs = [
        *three(f"{step}_quantized_mat_mul"),
        *two(f"in/{step}_requant_range"),
        *three(f"{step}_requantize"),
        *("import-MatMul_0", "out/import-add_0"),
    ]
    folder = "mlpTest/runQuantization"
    yield Stage("QuantizeV2", folder, quantize, ["in/import-Placeholder_0"], three(f"out/{image}"))
    yield Stage("a whole layer", "mlpTest/runQntDeqntLayerZ", layer, inputs, outputs)
    outputs = three("out/import-Relu_eightbit_quantized")
    yield Stage("Relu", "mlpTest/runQntRelu", quantize_and_relu, ["in/import-add_0"], outputs)
    inputs = three(f"in/{step}_quantized_mat_mul") + two(f"in/{step}_requant_range")
    folder = f"{step}_requantize"
    yield Stage("Requantize", folder, requantize, inputs, three(f"out/{folder}"))


def single_stages() -> Iterator[Stage]:
    sums = three("in/qMatMul")
    for name, folder, build, inputs, outputs in (
        ("QuantizeV2", "qA", quantize, ["in/Cast_0", "in/Min_0", "in/Max_0"], 3),
        ("QuantizeV2", "qB", quantize, ["in/Cast_1_0", "in/Min_1_0", "in/Max_1_0"], 3),
        ("QuantizedMatMul", "qMatMul", matmul, three("in/qA") + three("in/qB"), 3),
        ("RequantizationRange", "rqRange", used_range, sums, 2),
        ("Requantize", "rQ", requantize, sums + two("in/rqRange"), 3),
        ("Dequantize", "deQ", dequantize, three("in/rQ"), 1),
        ("QuantizedRelu", "ref_qRelu", relu, three("in/QuantizeV2"), 3),
        ("Add", "ref_add", onnx("Add"), ["in/Const_5_0", "in/Const_6_0"], 1),
        ("Min", "ref_min", with_sizes("ReduceMin"), ["in/Const_2_0", "in/Const_3_0"], 1),
        ("Max", "ref_max", with_sizes("ReduceMax"), ["in/Const_2_0", "in/Const_4_0"], 1),
        ("Reshape", "ref_reshape", with_sizes("Reshape"), ["in/Const_0", "in/Const_1_0"], 1),
        ("ArgMax", "ArgMax", onnx("ArgMax", axis=1), ["in/ArgMax-input_0"], 1),
    ):
        yield Stage(name, folder, build, inputs, three(f"out/{folder}")[:outputs])


def network_stages() -> Iterator[Stage]:
    last, step = "runPredLayer", "MatMul_2_eightbit"
    sums, used, codes = (
        f"{step}_{end}" for end in ("quantized_mat_mul", "requant_range", "requantize")
    )
    for name, folder, build, inputs, outputs in (
        (
            "QuantizedMatMul",
            sums,
            matmul,
            three("Relu_1_eightbit_quantized") + variable("Variable_4"),
            3,
        ),
        ("RequantizationRange", used, used_range, three(sums), 2),
        ("Requantize", codes, requantize, three(sums) + two(used), 3),
        ("Add", "add_2", onnx("Add"), ["MatMul_2_0", "Variable_5_0"], 1),
    ):
        files = [f"inputs/{file}" for file in inputs], three(f"outputs/{folder}")[:outputs]
        yield Stage(name, f"deep_mlp/{last}/{folder}", build, *files)
    # This one reference was made with a fused multiply-add, and all the others without.
    files = three(f"inputs/{codes}"), ["outputs/MatMul_2_0"]
    yield Stage("Dequantize", f"deep_mlp/{last}/MatMul_2", dequantize, *files, tolerance=1e-5)

    inputs = [
        "import-Placeholder_0",
        *(*variable("import-Variable"), "import-Variable_1_0"),
        *(*variable("import-Variable_2"), "import-Variable_3_0"),
    ]
    hidden = three("out/import-Relu_1_eightbit_quantized")
    yield Stage("the hidden layers", "deep_mlp", hidden_layers, inputs, hidden)
    final = [*variable(f"{last}/{sums}/inputs/Variable_4"), f"{last}/add_2/inputs/Variable_5_0"]
    results = [f"{last}/add_2/outputs/add_2_0", f"{last}/y_pred/outputs/y_pred_0"]
    yield Stage("logits and digit", "deep_mlp", network, inputs + final, results, tolerance=1e-5)


def largest_difference(stage: Stage, root: Path) -> float:
    """Over both modes, with the operands after the first as inputs and as constants."""

    def load(files: Files) -> list[NDArray[Any]]:
        return [narrowcast.load_idx(root / stage.folder / f"{file}.idx") for file in files]

    arrays, differences = load(stage.inputs), []
    for varying in 1, len(arrays):
        g = GraphBuilder()
        feeds = {f"in{index}": array for index, array in enumerate(arrays[:varying])}
        operands = [g.input(name, array.dtype, array.shape) for name, array in feeds.items()]
        for index, result in enumerate(
            stage.build(g, *operands, *map(g.constant, arrays[varying:]))
        ):
            g.output(f"out{index}", result)
        for mode in "fast", "strict":
            results = narrowcast.InferenceSession(g.build(), mode=mode).run(None, feeds)
            for got, stored in zip(results, load(stage.outputs), strict=True):
                differences.append(np.abs(got.reshape(stored.shape) - stored.astype("f8")).max())
    return float(np.max(differences))


def main(root: Path) -> int:
    verdicts = []
    for stage in (*mlp_stages(), *single_stages(), *network_stages()):
        difference = largest_difference(stage, root)
        verdicts.append(difference <= stage.tolerance)
        outcome = f"off by {difference:.1e}" if difference else "bit-exact"
        print(f"{stage.folder}, {stage.name}: {outcome}{'' if verdicts[-1] else ', FAILED'}")
    print(f"{sum(verdicts)} of {len(verdicts)} stages agree")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
