"""Graphs that Arm's generator does not make: fused chains, state, and broken conditions."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tosa_chains import CHAINS, random_chain
from tosa_graph import IGNORE, NUMBER, PROPAGATE, SINGLE_ROUND, Graph, Tensor, encode

VALID, UNPREDICTABLE, ERROR = 0, 1, 2
TOP = 2**31 - 1


@dataclass
class Case:
    name: str
    graph: Graph
    results: list[Any] = field(default_factory=list)
    status: int = VALID
    # Part of the message, for a graph that is not valid.
    message: str = ""


def save(graph: Graph, folder: Path) -> Path:
    """Writes a test as Arm's generator would, and returns its descriptor."""
    folder.mkdir(parents=True)
    (folder / "test.tosa").write_bytes(graph.serialize())
    main = graph.blocks[0]
    descriptor: dict[str, Any] = {"tosa_file": "test.tosa"}
    variables = [tensor.name for tensor in main.tensors if tensor.variable]
    for kind, names in {"ifm": main.inputs, "ofm": main.outputs, "variable": variables}.items():
        descriptor |= {f"{kind}_name": names, f"{kind}_file": [f"{name}.npy" for name in names]}
    for name, array in graph.feeds.items():
        np.save(folder / name, array)
    (folder / "desc.json").write_text(json.dumps(descriptor))
    return folder / "desc.json"


def single(op: str, operands: str, values: list[Any], *attributes: Any, **result: Any) -> Graph:
    """One operator. Each word of `operands` is a type, with "=" before that of a constant."""
    graph = Graph()
    inputs = [
        graph.constant(kind[1:], value) if kind[0] == "=" else graph.input(kind, value)
        for kind, value in zip(operands.split(), values, strict=True)
    ]
    return graph.output(graph.add(op, inputs, *attributes, **result))


def chain(op: str, seed: int) -> Case:
    return Case(f"chain_{op}_{seed}", *random_chain(op, seed))


def accumulator(read: str = "IDENTITY", write: str = "IDENTITY") -> Case:
    """Adds its input to a variable, and gives the variable before and after."""
    graph = Graph()
    total = graph.variable("i32", [5, 6])
    before = graph.add(read, [total])
    after = graph.add("ADD", [before, graph.input("i32", [1, 2])])
    graph.node(write, [after], [total])
    return Case(f"accumulator_{read}", graph.output(before, after), [[5, 6], [6, 8]])


def collatz() -> Case:
    """Counts the steps from 27 to 1, with a COND_IF inside a WHILE_LOOP."""
    graph = Graph()
    number: Callable[[int], Tensor] = lambda value: graph.constant("i32", [value])  # noqa: E731
    with graph.block("halve"):
        graph.output(graph.add("INTDIV", [graph.input("i32", [0]), number(2)]))
    with graph.block("triple"):
        tripled = graph.add("MUL", [graph.input("i32", [0]), number(3), graph.constant("i8", [0])])
        graph.output(graph.add("ADD", [tripled, number(1)]))
    with graph.block("test"):
        x, _ = graph.input("i32", [0]), graph.input("i32", [0])
        graph.output(graph.add("GREATER", [x, number(1)], to="bool"))
    with graph.block("step"):
        x, steps = graph.input("i32", [0]), graph.input("i32", [0])
        even = graph.add("EQUAL", [graph.add("BITWISE_AND", [x, number(1)]), number(0)], to="bool")
        graph.output(graph.add("COND_IF", [even, x], "halve", "triple", to="i32"))
        graph.output(graph.add("ADD", [steps, number(1)]))
    results = [graph.tensor("i32", [1]), graph.tensor("i32", [1])]
    graph.node("WHILE_LOOP", [graph.input("i32", [27]), number(0)], results, "test", "step")
    return Case("collatz", graph.output(*results), [[1], [111]])


def _rescale(
    kind: str, x: int, multiplier: int, shift: int, bits: int = 32, to: str = "i8"
) -> Graph:
    values = [[0, x], [multiplier], [shift], [0], [0]]
    return single(
        "RESCALE",
        f"{kind} =i{bits} =i8 ={kind} ={to}",
        values,
        bits == 32,
        SINGLE_ROUND,
        False,
        False,
        False,
        to=to,
    )


def _convolution(bias: int, stride: int = 1, side: int = 1) -> Graph:
    values = [np.full([1, 1, 1, 1], 100), np.full([1, 1, 1, 1], 100), [bias], [0], [0]]
    attributes = [[0] * 4, [stride, 1], [1, 1], False, NUMBER["i32"]]
    return single(
        "CONV2D", "i8 =i8 =i32 =i8 =i8", values, *attributes, to="i32", shape=[1, side, 1, 1]
    )


def edges() -> Iterator[Case]:
    """Valid graphs at the limits of what their operators allow."""
    nan, inf, pair = np.nan, np.inf, "i32 i32"
    ramp = np.arange(513) * 100 - 25600
    for name, graph, result in [
        ("add", single("ADD", pair, [[TOP - 1, -TOP], [1, -1]]), [TOP, -TOP - 1]),
        ("intdiv", single("INTDIV", pair, [[7, -7, -TOP - 1], [-2, 2, 1]]), [-3, -3, -TOP - 1]),
        ("mul_wraps", single("MUL", "i32 i32 =i8", [[TOP, 65536], [TOP, 65536], [0]]), [1, 0]),
        ("mul_rounds", single("MUL", "i32 i32 =i8", [[3, -3, TOP], [2, 2, 4], [2]]), [2, -1, TOP]),
        (
            "rounding_shift",
            single("ARITHMETIC_RIGHT_SHIFT", "i8 i8", [[-3, 3, -128, 5], [1, 1, 7, 0]], True),
            [-1, 2, -1, 5],
        ),
        ("logical_shift", single("LOGICAL_RIGHT_SHIFT", "i8 i8", [[-2, -1], [1, 7]]), [127, 1]),
        ("left_shift", single("LOGICAL_LEFT_SHIFT", "i16 i16", [[3, -1], [15, 4]]), [-32768, -16]),
        ("clz", single("CLZ", "i32", [[0, 1, -1, 65536, TOP]]), [32, 31, 0, 15, 1]),
        ("negate", single("NEGATE", "i8 =i8 =i8", [[-128, 5], [3], [4]]), [127, 2]),
        (
            "table",
            single("TABLE", "i16 =i16", [[-32768, 65, 32767], ramp], to="i32"),
            [-25600 * 128, 6500, 32767 * 100],
        ),
        (
            "cast",
            single("CAST", "f32", [[inf, -inf, 2.5, -3.5, 3e9]], to="i32"),
            [TOP, -TOP - 1, 2, -4, TOP],
        ),
        (
            "argmax_nan",
            single("ARGMAX", "f32", [[1, nan, 3, nan]], 0, PROPAGATE, to="i32", shape=[]),
            1,
        ),
        (
            "argmax_ignore",
            single("ARGMAX", "f32", [[nan, -inf, nan]], 0, IGNORE, to="i32", shape=[]),
            1,
        ),
        (
            "reduce_ignore",
            single("REDUCE_MAX", "f32", [[[nan, -inf], [nan, nan]]], 1, IGNORE, shape=[2, 1]),
            [[-inf], [nan]],
        ),
        (
            "clamp_ignore",
            single("CLAMP", "f32", [[nan, 5]], encode("f32", 1), encode("f32", 2), IGNORE),
            [1, 2],
        ),
        ("rescale_limit", _rescale("i32", -512, 1024, 10), [0, -128]),
        ("conv_limit", _convolution(TOP - 10000), [[[[TOP]]]]),
        ("int4", single("IDENTITY", "=i4", [[-7, 7, 1]]), [-7, 7, 1]),
        ("int48", single("IDENTITY", "=i48", [[-(2**47), 2**47 - 1]]), [-(2**47), 2**47 - 1]),
    ]:
        yield Case(name, graph, [result])
    yield accumulator()
    yield accumulator("VARIABLE_READ", "VARIABLE_WRITE")
    yield collatz()


def unpredictable() -> Iterator[Case]:
    pair, ones, cliff = "i32 i32", np.ones([1, 2, 1]), np.where(np.arange(513) > 256, 32767, -2)
    for name, graph, message in [
        (
            "add",
            single("ADD", pair, [[[0, TOP]], [[1]]]),
            "at element [0, 1]: 2147483647 + 1 overflows int32",
        ),
        ("sub", single("SUB", pair, [[-TOP], [2]]), "-2147483647 - 2 overflows int32"),
        ("constants", single("ADD", "=i32 =i32", [[TOP], [1]]), "2147483647 + 1 overflows"),
        ("abs", single("ABS", "i32", [[-TOP - 1]]), "|-2147483648| overflows"),
        (
            "negate",
            single("NEGATE", "i32 =i32 =i32", [[-TOP - 1], [0], [0]]),
            "-(-2147483648) overflows",
        ),
        ("by_zero", single("INTDIV", pair, [[1, 1], [1, 0]]), "[1]: the divisor is 0"),
        ("quotient", single("INTDIV", pair, [[-TOP - 1], [-1]]), "-2147483648 / -1 overflows"),
        (
            "left_shift",
            single("LOGICAL_LEFT_SHIFT", "i8 i8", [[1], [8]]),
            "shift is 8; expected 0 to 7",
        ),
        (
            "right_shift",
            single("LOGICAL_RIGHT_SHIFT", "i16 =i16", [[1], [-1]]),
            "shift is -1; expected 0 to 15",
        ),
        ("signed_shift", single("ARITHMETIC_RIGHT_SHIFT", pair, [[1], [32]], False), "shift is 32"),
        ("mul", single("MUL", "i32 i32 =i8", [[TOP], [3], [1]]), "2147483647 * 3 >> 1 overflows"),
        ("mul_long_shift", single("MUL", "i32 i32 =i8", [[1], [1], [64]]), "shift is 64"),
        ("mul_negative_shift", single("MUL", "i32 i32 =i8", [[1], [1], [-1]]), "shift is -1"),
        ("mul_i8_shift", single("MUL", "i8 i8 =i8", [[3], [3], [1]], to="i32"), "only int32"),
        (
            "partial_sum",
            single("REDUCE_SUM", "i32", [[TOP, 1, -5]], 0, shape=[1]),
            "[1]: the sum 2147483648",
        ),
        ("pow_negative", single("POW", "f32 f32", [[-1.5], [2]]), "-1.5 to the power of 2"),
        ("pow_zero", single("POW", "f16 f16", [[0], [0]]), "0 to the power of 0"),
        ("pow_infinite", single("POW", "f32 f32", [[2], [np.inf]]), "2 to the power of inf"),
        (
            "cast_nan",
            single("CAST", "f32", [[1, np.nan]], to="i8"),
            "[1]: an integer cannot hold nan",
        ),
        (
            "table",
            single("TABLE", "i16 =i16", [[1], cliff], to="i32"),
            "step from -2 to 32767 overflows int16",
        ),
        (
            "gather",
            single("GATHER", "f32 i32", [ones, [[0, -1]]]),
            "[0, 1]: the index is -1; expected 0 to 1",
        ),
        (
            "scatter",
            single("SCATTER", "f32 i32 f32", [ones, [[1, 1]], ones]),
            "the index 1 is given twice",
        ),
        (
            "rescale_value",
            _rescale("i32", 512, 1, 10),
            "[1]: the value 512 does not fit in the 10 bits",
        ),
        ("rescale_multiplier", _rescale("i8", 1, -1, 10), "the multiplier is -1"),
        ("rescale_shift", _rescale("i8", 0, 1, 63), "the shift is 63; expected 2 to 62"),
        (
            "rescale_16",
            _rescale("i32", TOP, 32767, 2, 16, "i32"),
            "2147483647 * 32767 >> 2 overflows",
        ),
        ("conv_bias", _convolution(TOP - 9999), "the sum 2147483648 overflows int32"),
    ]:
        yield Case(f"unpredictable_{name}", graph, status=UNPREDICTABLE, message=message)


def over_level() -> Case:
    """Valid at level NONE."""
    return Case(
        "over_level", _convolution(0, stride=8193), [[[[[10000]]]]], UNPREDICTABLE, "stride is 8193"
    )


def in_error() -> Iterator[Case]:
    for name, graph, message in [
        ("type", single("ADD", "i8 i8", [[1], [1]]), "no form of it from (i8, i8) to (i8)"),
        (
            "rank",
            single("ADD", "f32 f32", [[1], [[1]]]),
            "input 1 has shape [1, 1]; expected rank 1",
        ),
        ("broadcast", single("ADD", "f32 f32", [[1, 2], [1, 2, 3]]), "broadcast"),
        (
            "operands",
            single("ADD", "f32", [[1]]),
            "it has 1 inputs and 1 outputs; expected 2 and 1",
        ),
        (
            "output",
            _convolution(0, side=2),
            "declared as [1, 2, 1, 1], but its operands give [1, 1, 1, 1]",
        ),
        ("stride", _convolution(0, stride=0), "stride is 0; expected at least 1"),
        ("axis", single("REDUCE_SUM", "f32", [[1]], -1), "axis is -1; expected 0 to 0"),
        ("zero_point", single("NEGATE", "i16 =i16 =i16", [[1], [1], [0]]), "zero point of 1"),
        ("given_zero_point", single("NEGATE", "i16 i16 =i16", [[1], [1], [0]]), "zero point of 1"),
        (
            "reshape",
            single("RESHAPE", "f32 =shape", [[1, 2], [-1, 1]], shape=[2, 1]),
            "shape is -1",
        ),
        ("table", single("TABLE", "i8 =i8", [[1], [1, 2]]), "expected [256]"),
        ("rank_7", single("IDENTITY", "f32", [np.ones([1] * 7)]), "rank is 7; expected at most 6"),
        (
            "custom",
            single("CUSTOM", "f32", [[1]], "mine", "example", b""),
            "'mine' of domain 'example'",
        ),
    ]:
        yield Case(f"error_{name}", graph, status=ERROR, message=message)


def all_cases(chains: int) -> Iterator[Case]:
    """With that many `chains` of each kind."""
    yield from (*edges(), *unpredictable(), over_level(), *in_error())
    yield from (chain(op, seed) for op in CHAINS for seed in range(chains))
