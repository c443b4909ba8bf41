"""Reading and running TOSA graphs. scripts/compare_tosa covers every operator and type."""

import struct
from concurrent.futures import ThreadPoolExecutor

import flatbuffers
import ml_dtypes
import numpy as np
import pytest

import narrowcast
import tosa_cases
from support import MODES, normal
from tosa_cases import single
from tosa_graph import NUMBER, PROPAGATE, Graph, encode


def run(graph, mode="fast"):
    return narrowcast.InferenceSession(graph.serialize(), mode=mode).run(None, graph.feeds)


def each(cases):
    return pytest.mark.parametrize("case", [pytest.param(case, id=case.name) for case in cases])


def assert_gives_its_results(case):
    for mode in MODES:
        for got, expected in zip(run(case.graph, mode), case.results, strict=True):
            assert got.shape == np.shape(expected)
            np.testing.assert_array_equal(got.astype(np.float64), expected, mode)


@each(tosa_cases.edges())
def test_operators_at_their_limits(case):
    assert_gives_its_results(case)


@pytest.mark.parametrize("op", tosa_cases.CHAINS)
def test_fixed_point_chains_have_numpys_bits_on_the_fast_kernels_and_in_the_reference(op):
    for seed in range(40):
        case = tosa_cases.chain(op, seed)
        assert_gives_its_results(case)
        outputs = dict(zip(case.graph.blocks[0].outputs, case.results, strict=True))
        assert narrowcast.verify_outputs(case.graph.serialize(), case.graph.feeds, outputs).passes


@each(tosa_cases.unpredictable())
@pytest.mark.parametrize("mode", MODES)
def test_a_broken_require_names_the_operator_the_element_and_the_values(case, mode):
    session = narrowcast.InferenceSession(case.graph.serialize(), mode=mode)
    with pytest.raises(narrowcast.Unpredictable, match=r"node 't\d+' \([A-Z_2]+\)") as raised:
        session.run(None, case.graph.feeds)
    assert case.message in str(raised.value)


@each(tosa_cases.in_error())
def test_a_graph_in_error_is_not_called_unpredictable(case):
    with pytest.raises(narrowcast.Error) as raised:
        run(case.graph)
    assert case.message in str(raised.value)
    assert not isinstance(raised.value, narrowcast.Unpredictable)


def test_strict_mode_rounds_once_for_each_operator():
    x = np.linspace(0.1, 50, 999).astype(np.float16)
    graph = Graph()
    graph.output(graph.add("SIGMOID", [graph.add("RSQRT", [graph.input("f16", x)])]))
    exact = 1 / np.sqrt(x.astype(np.float64))
    rounded = exact.astype(np.float16).astype(np.float64)
    np.testing.assert_array_equal(
        run(graph, "strict")[0], (1 / (1 + np.exp(-rounded))).astype("f2")
    )
    np.testing.assert_allclose(run(graph, "precise")[0], 1 / (1 + np.exp(-exact)), 1e-14)


@pytest.mark.parametrize(
    ("kind", "dtype"), [("e4m3", ml_dtypes.float8_e4m3fn), ("e5m2", ml_dtypes.float8_e5m2)]
)
def test_fp8_is_a_float_that_overflows_and_that_precise_mode_leaves_wide(kind, dtype):
    x = np.float32([1.1, -0.3, 1e6])
    graph = Graph()
    graph.output(graph.add("CAST", [graph.add("CAST", [graph.input("f32", x)], to=kind)], to="f32"))
    for mode in ("fast", "strict"):
        np.testing.assert_array_equal(run(graph, mode)[0], x.astype(dtype).astype(np.float32))
    np.testing.assert_array_equal(run(graph, "precise")[0], x)


def test_a_float_convolution_takes_in_its_residual_and_its_clamp():
    x, weights, bias = normal(2, 5, 5, 5), normal(5, 1, 1, 5), normal(5)
    graph = Graph()
    image, zero = graph.input("f32", x), graph.constant("f32", [0])
    operands = [image, graph.constant("f32", weights), graph.constant("f32", bias), zero, zero]
    y = graph.add("CONV2D", operands, [0] * 4, [1, 1], [1, 1], False, NUMBER["f32"])
    y = graph.add(
        "MUL", [y, graph.constant("f32", bias.reshape(1, 5, 1, 1)), graph.constant("i8", [0])]
    )
    z = graph.add("CONV2D", operands, [0] * 4, [1, 1], [1, 1], True, NUMBER["f32"])
    z = graph.add(
        "CLAMP", [graph.add("ADD", [z, image])], encode("f32", 0), encode("f32", 2), PROPAGATE
    )
    sums = x @ weights[:, 0, 0].T + bias
    scaled, clamped = run(graph.output(y, z))
    np.testing.assert_allclose(scaled, sums * bias.reshape(5, 1, 1), atol=1e-5)
    np.testing.assert_allclose(clamped, np.clip(sums + x, 0, 2), atol=1e-5)


@pytest.mark.parametrize("mode", MODES)
def test_a_session_keeps_its_variables_and_threads_take_turns(mode):
    graph = tosa_cases.accumulator().graph
    session = narrowcast.InferenceSession(graph.serialize(), mode=mode)
    with ThreadPoolExecutor(4) as threads:
        seen = threads.map(lambda _: session.run(None, graph.feeds)[0][0], range(100))
    assert sorted(seen) == list(range(5, 105))
    with pytest.raises(narrowcast.Unpredictable):
        session.run(None, {"t2": np.int32([tosa_cases.TOP, 0])})
    assert session.get_variables()["t0"].tolist() == [105, 206]
    session.reset_variables({"t0": np.int32([1, 1])})
    assert session.run(None, graph.feeds)[1].tolist() == [2, 3]
    session.reset_variables()
    assert session.run(None, graph.feeds)[0].tolist() == [5, 6]


@pytest.mark.parametrize("mode", MODES)
def test_a_loop_writes_a_variable(mode):
    graph = Graph()
    doubled = graph.variable("f16", [0.1])
    with graph.block("test"):
        graph.output(
            graph.add("GREATER", [graph.input("i32", 0), graph.constant("i32", 0)], to="bool")
        )
    with graph.block("step"):
        graph.node("ADD", [doubled, doubled], [doubled])
        graph.output(graph.add("SUB", [graph.input("i32", 0), graph.constant("i32", 1)]))
    graph.add("WHILE_LOOP", [graph.input("i32", 3)], "test", "step")
    session = narrowcast.InferenceSession(
        graph.output(graph.add("IDENTITY", [doubled])).serialize(), mode=mode
    )
    assert [session.run(None, graph.feeds)[0][0] for _ in "ab"] == [
        np.float16(0.1) * 8,
        np.float16(0.1) * 64,
    ]


def test_operators_may_come_in_any_order():
    case = tosa_cases.chain("CONV2D", 0)
    case.graph.blocks[0].operators.reverse()
    assert_gives_its_results(case)


def test_control_flow_may_name_blocks_as_well_as_regions():
    graph = tosa_cases.collatz().graph
    session = narrowcast.InferenceSession(graph.serialize(in_one_region=True))
    assert session.run(None, graph.feeds)[1] == 111


@pytest.mark.parametrize("mode", MODES)
def test_fourier_transforms_match_numpys(mode):
    x, y = normal(2, 4, 8), normal(2, 4, 8, seed=1)
    graph = Graph()
    parts = [graph.input("f32", x), graph.input("f32", y)]
    for op, operands, attributes, width in [
        ("FFT2D", parts, [False, False], 8),
        ("FFT2D", parts, [True, False], 8),
        ("RFFT2D", parts[:1], [False], 5),
    ]:
        results = [graph.tensor("f32", [2, 4, width]) for _ in range(2)]
        graph.node(op, operands, results, *attributes)
        graph.output(*results)
    got = run(graph, mode)
    spectra = [np.fft.fft2(x + 1j * y), 32 * np.fft.ifft2(x + 1j * y), np.fft.rfft2(x)]
    for real, imaginary, expected in zip(got[::2], got[1::2], spectra, strict=True):
        np.testing.assert_allclose(real + 1j * imaginary, expected, atol=1e-5)


def test_padding_takes_no_part_in_a_sum():
    values = [np.ones([1, 1, 2, 1]), np.reshape([np.inf, 2], [1, 1, 2, 1]), [0], [0], [0]]
    window = [[0, 0, 1, 0], [1, 1], [1, 1], False, NUMBER["f32"]]
    graph = single("CONV2D", "f32 =f32 =f32 =f32 =f32", values, *window)
    assert run(graph, "precise")[0].ravel().tolist() == [2, np.inf]


def test_each_truncation_is_refused_and_no_damaged_byte_crashes():
    file = tosa_cases.collatz().graph.serialize()
    # The last bytes pad the first string that was written.
    for length in range(8, len(file) - 4):
        with pytest.raises(narrowcast.Error, match="truncated or damaged"):
            narrowcast.InferenceSession(file[:length], threads=1)
    refused = 0
    for place in range(len(file)):
        try:
            narrowcast.InferenceSession(
                file[:place] + struct.pack("B", file[place] ^ 0x84) + file[place + 1 :], threads=1
            )
        except narrowcast.Error:
            refused += 1
    assert refused > len(file) / 2


def test_a_small_file_that_describes_a_huge_graph_is_refused():
    """All operators are one table, whose list of inputs holds one name over and over."""
    builder = flatbuffers.Builder()

    def repeated(offset, count):
        builder.StartVector(4, count, 4)
        for _ in range(count):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    def table(fields):
        builder.StartObject(max(fields) + 1)
        for slot, offset in fields.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        return builder.EndObject()

    operator = table({3: repeated(builder.CreateString("x"), 5000)})
    block = table({1: repeated(operator, 5000)})
    regions = repeated(table({1: repeated(block, 1)}), 1)
    builder.StartObject(1)
    builder.PrependInt32Slot(0, 1, 0)
    builder.Finish(table({0: builder.EndObject(), 1: regions}), b"TOSA")
    with pytest.raises(narrowcast.Error, match="truncated or damaged"):
        narrowcast.InferenceSession(bytes(builder.Output()))


def runs_itself(graph):
    graph.add("COND_IF", [graph.input("bool", True)], "main", "main")


def forms_a_cycle(graph):
    a, b = graph.tensor("f32", []), graph.tensor("f32", [])
    graph.node("ABS", [a], [b])
    graph.node("ABS", [b], [a])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda g: setattr(g, "version", [0, 80, 0, False]), "TOSA 0.80.0 is not supported"),
        (lambda g: g.add("MATMUL_T_BLOCK_SCALED", g.current.tensors[:1]), "operator 76 is not one"),
        (lambda g: g.tensor("f32", [2, -1]), "its shape is dynamic"),
        (lambda g: g.tensor("f32", [0]), "a size cannot be 0"),
        (lambda g: g.tensor("f32", [3], b"1234"), "takes 12 bytes, but 4 are there"),
        (lambda g: g.node("CONST", [], [g.tensor("f32", [])]), "the constant has no data"),
        (lambda g: g.add("ABS", [g.tensor("f32", [])]), "nothing defines 't2'"),
        (lambda g: g.node("ABS", g.current.tensors[:1], g.current.tensors[1:]), "defined twice"),
        (lambda g: g.current.tensors.pop(), "tensor 't1' is not declared"),
        (lambda g: g.add("COND_IF", [g.input("bool", True)], "a", "b"), "no block or region 'a'"),
        (runs_itself, "block 'main' runs itself"),
        (forms_a_cycle, "depends on a cycle"),
    ],
)
def test_an_inconsistent_file_is_refused(damage, message):
    graph = single("ABS", "f32", [1])
    damage(graph)
    with pytest.raises(narrowcast.Error, match=message):
        narrowcast.InferenceSession(graph.serialize())
