"""ONNX Runtime's own operators other than attention, held to its CPU kernels."""

import ml_dtypes
import numpy as np
import pytest

import narrowcast
from single_nodes import MICROSOFT, Node, Weight, int32
from support import assert_close, codes, command, normal, run
from test_attention import MICROSOFT_CASES


def vectors(count, size=12):
    return [Weight(normal(size, seed=seed)) for seed in range(count)]


def scales(*shape):
    return Weight(0.01 + np.abs(normal(*shape, scale=0.02)))


def n_bits(bits, depth, zero_points=None, *rest, block=16):
    blocks = -(-depth // block)
    operands = Weight(codes(np.uint8, 7, blocks, block * bits // 8)), scales(7, blocks)
    sizes = {"K": depth, "N": 7, "bits": bits, "block_size": block}
    return Node("MatMulNBits", normal(2, 3, depth), *operands, zero_points, *rest, **sizes)


def block_table(table, zero_points=None, **attributes):
    operands = table, [[4, 0, -1], [2, 2, 1]], scales(5, 3), zero_points
    return Node("GatherBlockQuantized", *operands, block_size=16, **attributes)


def nibble_table(table, scale_shape, **attributes):
    operands = nibbles(ml_dtypes.int4, *table), [[17, 0], [-1, 3]], scales(*scale_shape)
    zero_points = nibbles(ml_dtypes.int4, *scale_shape)
    return Node("GatherBlockQuantized", *operands, zero_points, block_size=16, **attributes)


def bitsandbytes(depth, columns, block, kind, **attributes):
    count = depth * columns
    operands = Weight(codes(np.uint8, -(-count // 2))), scales(-(-count // block))
    sizes = {"K": depth, "N": columns, "block_size": block, "quant_type": kind}
    return Node("MatMulBnb4", normal(2, 3, depth), *operands, **sizes, **attributes)


def nibbles(dtype, *shape):
    return Weight((codes(np.int8, *shape) % 16 + ml_dtypes.iinfo(dtype).min).astype(dtype))


def embedding(*rest, segments=True, **attributes):
    ids = int32([[3, 1, 8, 0], [5, 5, 2, 7]])
    words, places, kinds = (Weight(normal(rows, 12)) for rows in (9, 6, 2))
    operands = ids, ids % 2 if segments else None, words, places, kinds if segments else None
    return Node("EmbedLayerNormalization", *operands, *vectors(2), *rest, **attributes)


def quantised_lstm(directions, weights, *scale_shape, **attributes):
    def grid(seed):
        zero = 128 + seed if weights == np.uint8 else 0
        shape = directions, *scale_shape
        return Weight(scales(*shape).value / 4), Weight(np.full(shape, zero, weights))

    matrices = (Weight(codes(weights, directions, rows, 20) // 2) for rows in (12, 5))
    states = normal(directions, 3, 5, seed=1), normal(directions, 3, 5, seed=2)
    operands = (
        X,
        *matrices,
        Weight(normal(directions, 40)),
        None,
        *states,
        None,
        *grid(0),
        *grid(-90),
    )
    return Node("DynamicQuantizeLSTM", *operands, outputs="y,h,c", hidden_size=5, **attributes)


X, SKIP = normal(2, 3, 12), normal(2, 3, 12, seed=1)
IMAGE, FILTERS = normal(2, 3, 6, 5), Weight(normal(4, 3, 3, 3))
# ONNX Runtime's sums saturate on some processors unless weights have 7 bits.
SMALL_CODES = Weight(codes(np.int8, 12, 7) // 2)
FLOAT_CASES = {
    "old layer norm": Node("LayerNormalization", X, *vectors(2), domain="", version=11),
    "simplified": Node(
        "SimplifiedLayerNormalization", X, Weight(normal(3, 12)), outputs="y,r", domain="", axis=1
    ),
    "skip": Node("SkipLayerNormalization", X, SKIP, *vectors(3), outputs="y,m,r,sum", epsilon=0.1),
    "one skip for all": Node("SkipLayerNormalization", X, SKIP[0], *vectors(1), version=11),
    "skip simplified": Node(
        "SkipSimplifiedLayerNormalization", X, SKIP, *vectors(2), outputs="y,m,r,sum"
    ),
    "skip simplified with its sum": Node(
        "SkipSimplifiedLayerNormalization", X, SKIP, *vectors(1), outputs="y,,,sum"
    ),
    "embedding": embedding(int32([[1, 1, 1, 0], [1, 0, 0, 0]]), outputs="y,counts,sum"),
    "embedding by position": embedding(
        None, int32([[5, 0, 2, 2]]), segments=False, outputs="y,counts", epsilon=0.1
    ),
    "quantised embedding": Node(
        "QEmbedLayerNormalization",
        int32([[3, 1, 8, 0]]),
        int32([[0, 0, 1, 1]]),
        *(Weight(codes(np.uint8, *rows, 12)) for rows in ([9], [6], [2], [], [])),
        int32([[1, 1, 1, 0]]),
        *(Weight(0.01 * i) for i in range(1, 6)),
        *(Weight(np.uint8(40 * i)) for i in range(1, 6)),
        outputs="y,counts",
    ),
    "gelu": Node("Gelu", X),
    "bias gelu": Node("BiasGelu", X, *vectors(1)),
    "fast gelu": Node("FastGelu", X, *vectors(1)),
    "quick gelu": Node("QuickGelu", X),
    "silu": Node("QuickGelu", X, alpha=1.0),
    "matmul": Node("FusedMatMul", X, SKIP, transB=1, alpha=0.3),
    "matmul by a vector": Node("FusedMatMul", X, normal(12), transB=1),
    "matmul with rows first": Node(
        "FusedMatMul",
        normal(5, 2, 3, 4),
        normal(6, 2, 3, 5),
        transA=1,
        transB=1,
        transBatchA=1,
        transBatchB=1,
    ),
    "gemm": Node(
        "FusedGemm",
        X[0],
        Weight(SKIP[0]),
        *vectors(1, 3),
        transB=1,
        alpha=0.2,
        beta=2.0,
        activation="HardSigmoid",
        activation_alpha=0.3,
        activation_beta=0.4,
    ),
    "gemm relu": Node("FusedGemm", X[0], SKIP[0], transA=1, activation="Relu"),
    "conv": Node(
        "FusedConv",
        IMAGE,
        FILTERS,
        *vectors(1, 4),
        normal(2, 4, 4, 3),
        activation="LeakyRelu",
        activation_params=[0.2],
    ),
    "conv clip": Node(
        "FusedConv",
        IMAGE,
        FILTERS,
        pads=[1, 0, 1, 0],
        strides=[2, 1],
        activation="Clip",
        activation_params=[-1.0, 2.0],
    ),
    "4 bits": n_bits(4, 64, block=32),
    "4 bits with zero points": n_bits(4, 40, Weight(codes(np.uint8, 7, 2)), None, *vectors(1, 7)),
    "4 bits with real zero points": n_bits(4, 32, Weight(8 + normal(7, 2))),
    "zero points as an input": n_bits(4, 48, codes(np.uint8, 14)),
    "4 bits in GPTQ's order": n_bits(4, 48, None, Weight(int32(np.arange(48) % 3))),
    "zero points in GPTQ's order": n_bits(
        4, 32, Weight(8 + normal(7, 2)), Weight(int32(np.arange(32) // 3 % 2))
    ),
    "fp4": bitsandbytes(64, 7, 32, 0),
    "nf4": bitsandbytes(64, 7, 32, 1),
    "nf4 in blocks that span columns": bitsandbytes(21, 7, 16, 1),
    "blocks along the gathered axis": nibble_table((40, 6), (3, 6), quantize_axis=0),
    "blocks before the gathered axis": nibble_table(
        (40, 20), (3, 20), gather_axis=1, quantize_axis=0
    ),
    "blocks along a middle axis": nibble_table((20, 32, 4), (20, 2, 4)),
    "gemm scaled tanh": Node(
        "FusedGemm",
        X[0],
        SKIP[0],
        transA=1,
        activation="ScaledTanh",
        activation_alpha=0.3,
        activation_beta=0.4,
    ),
    "transposed matmul": Node("TransposeMatMul", X, SKIP, transA=1, alpha=0.3),
    "expand dims": Node("ExpandDims", X, Weight(np.int32(-2))),
    "expand dims when run": Node("ExpandDims", X, np.int32(1)),
    "gather nd": Node("GatherND", X, int32([[1, 2], [0, 1]])),
    "grid sample": Node("GridSample", IMAGE, normal(2, 4, 3, 2), mode="bicubic", version=13),
    "range": Node("Range", 1.5, [7.0]),
    "trilu": Node("Trilu", X, Weight(1), upper=0),
    "causal conv": Node(
        "CausalConvWithState",
        X,
        Weight(normal(3, 1, 4)),
        *vectors(1, 3),
        normal(2, 3, 3),
        outputs="y,state",
        activation="silu",
        ndim=1,
    ),
    "linear attention": Node(
        "LinearAttention",
        X,
        SKIP / 4,
        normal(2, 3, 10),
        normal(2, 2, 6, 5),
        -abs(normal(2, 3, 2)),
        abs(normal(2, 3, 2, seed=1)),
        outputs="y,state",
        q_num_heads=2,
        kv_num_heads=2,
    ),
    "2 bits": n_bits(2, 80),
    "8 bits": n_bits(8, 40, Weight(codes(np.uint8, 7, 3))),
    "table of bytes": block_table(Weight(codes(np.uint8, 5, 48)), bits=8),
    "table of pairs": block_table(Weight(codes(np.uint8, 5, 24)), Weight(codes(np.uint8, 5, 2))),
    "table of int4": block_table(nibbles(ml_dtypes.int4, 5, 40)),
    "table of uint4": block_table(nibbles(ml_dtypes.uint4, 5, 48), nibbles(ml_dtypes.uint4, 5, 3)),
    "table of uint4 from zero": block_table(nibbles(ml_dtypes.uint4, 5, 48)),
    "dynamic": Node("DynamicQuantizeMatMul", X, SMALL_CODES, scales(7), None, *vectors(1, 7)),
    "lstm": quantised_lstm(1, np.uint8),
    "lstm by column": quantised_lstm(2, np.int8, 20, direction="bidirectional"),
    "to float": Node(
        "MatMulIntegerToFloat",
        codes(np.uint8, 2, 3, 12),
        Weight(codes(np.uint8, 12, 7)),
        0.02,
        scales(7),
        np.uint8(100),
        Weight(codes(np.uint8, 7)),
        *vectors(1, 7),
    ),
    "gemm to float": Node(
        "QGemm",
        codes(np.uint8, 12, 3),
        0.02,
        np.uint8(100),
        SMALL_CODES,
        scales(7),
        Weight(np.zeros(7, np.int8)),
        Weight(int32(normal(7, scale=999))),
        transA=1,
        alpha=0.5,
    ),
    "dequantize": Node(
        "DequantizeLinear", codes(np.int16, 3, 4), scales(3), Weight(codes(np.int16, 3)), axis=0
    ),
}


@pytest.mark.parametrize("case", FLOAT_CASES)
def test_float_result(case):
    FLOAT_CASES[case].check()
    FLOAT_CASES[case].check_written()


def assert_nearly_equal_codes(got, expected, mode="fast"):
    """ONNX Runtime rounds on the way, so a few results lie on the other side of a half."""
    [ours], [theirs] = got, expected
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    differences = np.abs(ours.astype(int) - theirs)
    assert differences.max() <= 1, mode
    assert differences.mean() <= 0.02, mode


def code_cases(dtype):
    middle = int(np.iinfo(dtype).min) + 128

    def grid(scale, offset):
        return Weight(scale), Weight(dtype(middle + offset))

    a, b = (codes(dtype, 2, 4, 6, 5), *grid(0.0213, 9)), (codes(dtype, 4, 1, 5), *grid(0.0171, -20))
    filters = Weight(codes(np.int8, 7, 5, 2, 3) // 2), Weight(0.03), Weight(np.int8(0))
    out, unit = grid(0.0379, 3), grid(1 / 256, -128)
    return [
        Node("QLinearAdd", *a, *b, *out),
        Node("QLinearMul", *a, *b, *out),
        Node("QLinearSigmoid", *a, *unit),
        Node("QLinearLeakyRelu", *a, *out, alpha=0.3),
        Node("QLinearSoftmax", *a, *unit, opset=17, axis=1),
        Node("QLinearSoftmax", *a, *unit, opset=11, axis=2),
        Node("QLinearGlobalAveragePool", *a, *out),
        Node("QLinearGlobalAveragePool", *a, *out, channels_last=1),
        Node(
            "QLinearAveragePool", *a, *out, kernel_shape=[3, 2], pads=[1, 0, 1, 1], strides=[2, 1]
        ),
        Node("QLinearAveragePool", *a, *out, kernel_shape=[2, 2], channels_last=1),
        Node("QLinearConv", *a, *filters, *grid(0.2, 3), pads=[1, 0, 1, 1], channels_last=1),
        Node("NhwcMaxPool", a[0], kernel_shape=[2, 3], strides=[1, 2], pads=[1, 0, 0, 1]),
        Node("QLinearWhere", normal(2, 4, 6, 5) > 0, *a, *b, *out),
        Node("QLinearConcat", *out, *a, codes(dtype, 2, 3, 6, 5), *b[1:], axis=1),
        Node("QuantizeLinear", X, *out),
        Node(
            "QGemm",
            codes(dtype, 30, 7),
            *a[1:],
            SMALL_CODES,
            scales(12),
            Weight(np.zeros(12, np.int8)),
            Weight(int32(normal(12, scale=999))),
            *grid(0.2, 3),
            transB=1,
        ),
    ]


CODE_CASES = code_cases(np.uint8) + code_cases(np.int8)


@pytest.mark.parametrize("node", CODE_CASES, ids=lambda node: node.node.op_type)
def test_quantised_result(node):
    node.check(compare=assert_nearly_equal_codes)
    node.check_written(assert_nearly_equal_codes)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_zero_point_that_is_left_out_is_zero(dtype):
    def product(zero):
        return Node(
            "QLinearMul", codes(dtype, 40), 0.0213, zero, dtype(3), 0.171, zero, 0.0379, zero
        )

    product(None).check(product(dtype(0)).peer(), assert_nearly_equal_codes)


def test_packed_zero_points_in_gptq_order():
    """ONNX Runtime ignores them, so it is given the same numbers as floats."""
    packed, order = codes(np.uint8, 7, 1), Weight(int32(np.arange(32) // 3 % 2))
    real = np.hstack([packed % 16, packed // 16]).astype(np.float32)
    n_bits(4, 32, Weight(packed), order).check(n_bits(4, 32, Weight(real), order).peer())


MEAN = Node(
    "QLinearReduceMean",
    codes(np.uint8, 40, 5, 3),
    *map(Weight, (0.03, np.uint8(120), 0.0113, np.uint8(131))),
    axes=[-1, 1],
    keepdims=0,
)


def test_quantised_mean():
    """ONNX Runtime defines it, but has no kernel."""
    real = (MEAN.feeds["x0"] - 120.0).mean((1, 2)) * 0.03
    expected = [np.clip(np.rint(real / 0.0113) + 131, 0, 255).astype(np.uint8)]
    MEAN.check(expected)
    MEAN.check_written(expected=expected)


def test_no_operator_is_left_out():
    cases = *FLOAT_CASES.values(), *MICROSOFT_CASES.values(), *CODE_CASES, MEAN
    nodes = [case.node for case in cases]
    listed = {name for name in command("operators").stdout.split() if name.startswith(MICROSOFT)}
    assert {f"{MICROSOFT}.{node.op_type}" for node in nodes if node.domain} == listed


def test_a_transposed_operand_of_unknown_rank():
    node = FLOAT_CASES["matmul"]
    model = node.model()
    model.graph.input[1].type.tensor_type.ClearField("shape")
    assert_close(run(model, node.feeds), node.peer())


def test_half_precision():
    operands = [x.astype(np.float16) for x in (X, SKIP, normal(12))]
    node = Node("SkipSimplifiedLayerNormalization", *operands, outputs="y,,,sum")
    for mode in ("fast", "strict"):
        assert_close(node.run(mode), node.peer(), tolerance=2**-10)


REFUSALS = {
    "quant_type is 2": bitsandbytes(8, 4, 16, 2),
    "transB = 0 is not supported": bitsandbytes(8, 4, 16, 1, transB=0),
    "3 bits are not supported": n_bits(3, 32),
    r"zero_points has shape \[7, 3\]; expected 7 elements": n_bits(
        4, 32, Weight(codes(np.uint8, 7, 3))
    ),
    "blocks along the last axis": block_table(Weight(codes(np.uint8, 5, 24)), quantize_axis=0),
    "activation 'Mish' is not supported": Node("FusedConv", IMAGE, FILTERS, activation="Mish"),
    "activation Clip takes 2 activation_params": Node(
        "FusedConv", IMAGE, FILTERS, activation="Clip"
    ),
    "more than 1 inputs are not supported": Node("Gelu", X, X),
    "output 1 is not supported": Node("Gelu", X, outputs="y,z"),
    "input X_scale is missing": Node("QLinearConcat", 1.0, np.uint8(0), codes(np.uint8, 3), axis=0),
    r"MoE.*of domain 'com\.microsoft' is not supported": Node("MoE", X),
    r"domain 'com\.microsoft\.nchwc' is not supported": Node(
        "Conv", X, domain="com.microsoft.nchwc"
    ),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message):
    with pytest.raises(narrowcast.Error, match=message):
        REFUSALS[message].run()
