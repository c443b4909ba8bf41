"""The commands on TOSA files, and `narrowcast tosa`."""

import json

import ml_dtypes
import numpy as np
import pytest

import narrowcast
import tosa_cases
from support import command, normal
from tosa_cases import single
from tosa_chains import Chain
from tosa_graph import NUMBER, Graph


def describe(graph, folder):
    return tosa_cases.save(graph, folder / "test")


def convolution(kind="f32", side=12):
    graph = Graph()
    zero = graph.constant(kind, [0])
    weights = [graph.constant(kind, normal(8, 3, 3, 4)), graph.constant(kind, normal(8))]
    operands = [graph.input(kind, normal(1, side, side, 4)), *weights, zero, zero]
    window = [[1] * 4, [1, 1], [1, 1], True, NUMBER["f32"]]
    return graph, graph.add("CONV2D", operands, *window, shape=[1, side, side, 8])


def outputs_of(graph, mode="strict"):
    results = narrowcast.InferenceSession(graph.serialize(), mode=mode).run(None, graph.feeds)
    return dict(zip(graph.blocks[0].outputs, results, strict=True))


def judge(graph, *results):
    outputs = dict(zip(graph.blocks[0].outputs, results, strict=True))
    return narrowcast.verify_outputs(graph.serialize(), graph.feeds, outputs)


def test_tosa_reads_and_writes_the_reference_models_files(tmp_path):
    x = np.float32([1.5, -0.1]).astype(ml_dtypes.bfloat16)
    graph = Graph()
    given = graph.input("bf16", x)
    test = describe(
        graph.output(graph.add("ABS", [given]), graph.add("CAST", [given], to="e5m2")), tmp_path
    )
    command("tosa", f"--test_desc={test}")
    assert b"'<V2'" in (test.parent / "t1.npy").read_bytes()
    assert np.load(test.parent / "t1.npy").tobytes() == abs(x).tobytes()
    assert (
        np.load(test.parent / "t2.npy").tolist()
        == x.astype(ml_dtypes.float8_e5m2).view("u1").tolist()
    )

    names = ["--ifm_name=t0", "--ifm_file=t0.npy", "--ofm_name=t2,t1", "--ofm_file", "b.npy,a.npy"]
    command(
        "tosa",
        "--flatbuffer_dir",
        test.parent,
        "--tosa_file=test.tosa",
        *names,
        "-p1",
        "--output_dir",
        tmp_path / "wide",
    )
    assert np.load(tmp_path / "wide/b.npy").dtype == np.float64
    assert np.load(tmp_path / "wide/b.npy").tolist() == x.astype(np.float64).tolist()


@pytest.mark.parametrize(
    "case", [next(tosa_cases.unpredictable()), next(tosa_cases.in_error()), tosa_cases.over_level()]
)
def test_tosa_has_the_reference_models_statuses_and_writes_only_valid_results(case, tmp_path):
    test = describe(case.graph, tmp_path)
    result = command(
        "tosa", "--test_desc", test, "--output_dir", tmp_path / "out", status=case.status
    )
    assert case.message in result.stderr
    assert not (tmp_path / "out").exists()
    command(
        "tosa", "--test_desc", test, "--tosa_level=NONE", status=0 if case.results else case.status
    )


def test_tosa_carries_variables_through_their_files(tmp_path):
    test = describe(tosa_cases.accumulator().graph, tmp_path)
    command("tosa", "--test_desc", test)
    command("tosa", "--test_desc", test, "--initialize_variable_tensor_from_numpy=1")
    assert np.load(test.parent / "t0.npy").tolist() == [7, 10]


def test_tosa_refuses_files_that_do_not_fit(tmp_path):
    test = describe(single("ABS", "f32", [[1, 2]]), tmp_path)
    for flag, message in {
        "--ifm_name=x": "there is a file for 'x'; expected 't0'",
        "--ofm_file=a.npy,b.npy": "1 names for 2 files",
        "--ofm_file=t0.npy": "t0.npy",
        "--tosa_file=desc.json": "expected a TOSA FlatBuffer",
    }.items():
        assert message in command("tosa", "--test_desc", test, flag, status=2).stderr
    test.write_text('{"ifm_name": 3}')
    assert "expected a test descriptor" in command("tosa", "--test_desc", test, status=2).stderr


def test_each_command_takes_a_tosa_file(tmp_path):
    graph, sums = convolution()
    test = describe(graph.output(sums), tmp_path)
    model, data = test.parent / "test.tosa", ["--data", test]
    summary = json.loads(command("show", model, "--json").stdout)
    assert (summary["tosa_version"], summary["operators"]) == ("1.0.0", {"CONV2D": 1})
    assert "CONV2D" in command("show", model, "--graph").stdout
    assert "(CONV2D)" in command("bench", model, "--seconds=0", "--profile").stdout
    assert json.loads(command("verify", model, *data, "--json").stdout)["error"] < 1e-6
    for narrow in ("fp16", "int8"):
        cause = json.loads(command("explain", model, "--as", narrow, *data, "--json").stdout)[
            "causes"
        ][0]
        assert (cause["tensor"], cause["op"]) == (sums.name, "CONV2D")
    refusal = command("convert", model, "-o", tmp_path / "out.onnx", status=2)
    assert "a TOSA model cannot be converted" in refusal.stderr

    samples = ["--data", test.parent / f"{graph.blocks[0].inputs[0]}.npy"]
    command("run", model, *samples, "-o", tmp_path / "out")
    assert (
        "a dot product of 36: 0 of"
        in command("verify", model, *samples, "--outputs", tmp_path / "out").stdout
    )
    np.save(test.parent / f"{sums.name}.npy", outputs_of(graph)[sums.name] * np.float32(1.001))
    assert "FAILS" in command("verify", model, *data, "--outputs", test.parent, status=1).stdout


@pytest.mark.parametrize("isa", narrowcast.instruction_sets())
def test_each_instruction_set_gives_the_same_integers(isa, tmp_path):
    for case in (
        tosa_cases.chain(op, seed) for op in tosa_cases.CHAINS for seed in range(100, 104)
    ):
        test = describe(case.graph, tmp_path / case.name)
        command(
            "run",
            test.parent / "test.tosa",
            "--data",
            test,
            "--isa",
            isa,
            "-o",
            test.parent / "out",
        )
        results = np.load(next((test.parent / "out").iterdir()))
        for name, expected in zip(case.graph.blocks[0].outputs, case.results, strict=True):
            np.testing.assert_array_equal(results[name], expected)


def test_a_fused_int8_layer_is_one_step(tmp_path):
    layer = Chain(np.random.default_rng(0), "i8", [1, 5, 8])
    layer.multiply()
    layer.rescale("i8")
    layer.clamp()
    test = describe(layer.graph.output(layer.tensor), tmp_path)
    profile = command("bench", test.parent / "test.tosa", "--seconds=0", "--profile").stdout
    assert "(MATMUL)" in profile
    assert "(RESCALE)" not in profile
    assert "(CLAMP)" not in profile


def test_show_counts_tosas_own_operators(tmp_path):
    test = describe(tosa_cases.collatz().graph, tmp_path)
    counts = json.loads(command("show", test.parent / "test.tosa", "--json").stdout)["operators"]
    assert counts == dict.fromkeys(
        ["BITWISE_AND", "COND_IF", "EQUAL", "GREATER", "INTDIV", "MUL", "WHILE_LOOP"], 1
    ) | {"ADD": 2}


def test_a_shift_of_zero_does_not_make_a_graph_int8():
    graph = single("MUL", "f32 f32 =i8", [[1], [2], [0]])
    assert narrowcast.verify(graph.serialize(), samples=graph.feeds).budget == 0.01


def test_explain_names_the_tosa_operator_that_overflows():
    graph = Graph()
    grown = graph.add("EXP", [graph.input("f32", np.linspace(0, 15, 64))])
    graph.output(graph.add("LOG", [grown]))
    cause = narrowcast.explain(graph.serialize(), samples=graph.feeds, as_format="fp16").causes[0]
    assert (cause.tensor, cause.op, cause.cause) == (grown.name, "EXP", "overflow")


@pytest.mark.parametrize(
    ("op", "exact", "ulps"), [("RECIPROCAL", 0.25, 1), ("RSQRT", 0.5, 2), ("ABS", 4, 0)]
)
def test_a_bound_in_ulps_holds_to_the_last_bit(op, exact, ulps):
    graph = single(op, "f32", [[4, 4]])
    step = np.spacing(np.float32(exact))
    assert judge(graph, np.float32([exact, exact + ulps * step])).passes
    output = judge(graph, np.float32([exact, exact + (ulps + 1) * step])).outputs["t1"]
    assert output.failures == 1
    assert "element [1] is" in output.fault


def test_nans_overflow_and_flushing_follow_the_specification():
    graph = single("ADD", "f16 f16", [[np.nan, 65504, 2**-20, 2**-15], [0, 8, 0, 2**-13]])
    assert judge(graph, [np.nan, np.inf, 0, 2**-13]).passes
    assert judge(graph, [0, -np.inf, 2**-14, 2**-15]).outputs["t2"].failures == 4


INF, NAN = np.inf, np.nan
# From TOSA 1.0.2, for minus and plus infinity, minus and plus zero, and NaN.
SPECIAL_RESULTS = {
    "ABS": [INF, INF, 0.0, 0.0, NAN],
    "CEIL": [-INF, INF, -0.0, 0.0, NAN],
    "COS": [NAN, NAN, 1, 1, NAN],
    "EXP": [0.0, INF, 1, 1, NAN],
    "FLOOR": [-INF, INF, -0.0, 0.0, NAN],
    "LOG": [NAN, INF, -INF, -INF, NAN],
    "NEGATE": [INF, -INF, 0.0, -0.0, NAN],
    "RECIPROCAL": [-0.0, 0.0, -INF, INF, NAN],
    "RSQRT": [NAN, 0.0, -INF, INF, NAN],
    "SIGMOID": [0.0, 1, 0.5, 0.5, NAN],
    "SIN": [NAN, NAN, -0.0, 0.0, NAN],
    "TANH": [-1, 1, -0.0, 0.0, NAN],
}


@pytest.mark.parametrize("kind", ["f32", "f16"])
@pytest.mark.parametrize("op", SPECIAL_RESULTS)
def test_special_values_are_held_to_their_table(op, kind):
    zero_points = [[0], [0]] if op == "NEGATE" else []
    operands = kind + f" ={kind}" * len(zero_points)
    graph = single(op, operands, [[-INF, INF, -0.0, 0.0, NAN], *zero_points])
    right = np.array(SPECIAL_RESULTS[op], np.float32 if kind == "f32" else np.float16)
    assert judge(graph, right).passes
    for mode in ("fast", "strict", "precise"):
        assert judge(graph, *outputs_of(graph, mode).values()).passes, mode
    nearest = np.where(right == 0, -right, np.nextafter(right, 0 * np.sign(right)))
    for wrong in (np.full(5, 42.0), np.nan_to_num(nearest)):
        (output,) = judge(graph, wrong).outputs.values()
        assert output.failures == 5


def test_a_subnormal_gets_its_own_result_or_that_of_zero():
    graph = single("LOG", "f32", [[1e-40] * 3])
    assert judge(graph, [np.log(np.float32(1e-40)), -INF, 42]).outputs["t1"].failures == 1


def test_dot_products_are_held_to_their_variance_too():
    graph = single("REDUCE_SUM", "f16", [np.ones([1000, 16])], 1, shape=[1000, 1])
    # One unit of error is 16 / 2^11. Each sum may be 32 units off, but the mean square only 25.6.
    errors = np.zeros([1000, 1])
    errors[0] = 32
    assert judge(graph, 16 + errors / 128).passes
    assert judge(graph, 16 + errors / 120).outputs["t1"].failures == 1
    assert "mean square" in judge(graph, 16 + (errors * 0 + 6) / 128).outputs["t1"].fault


def test_a_later_operator_is_bounded_only_if_its_operands_are_outputs_too():
    graph, sums = convolution("f16", 4)
    flat = graph.add(
        "RESHAPE", [graph.add("TANH", [sums]), graph.constant("shape", [128])], shape=[128]
    )
    unseen = judge(graph.output(flat), *outputs_of(graph).values()).outputs[flat.name]
    assert (unseen.rule, unseen.fault) == ("", "")
    assert "over the budget" in judge(graph, np.zeros(128)).outputs[flat.name].fault
    seen = judge(graph.output(sums), *outputs_of(graph).values())
    assert seen.passes
    assert [output.rule for output in seen.outputs.values()] == [
        "TANH's bound",
        "a dot product of 36",
    ]


def test_empty_and_repeated_flags_are_read_as_the_reference_model_reads_them(tmp_path):
    graph = Graph()
    test = describe(graph.output(graph.add("ABS", [graph.input("f32", [[-1, 2]])])), tmp_path)
    np.save(test.parent / "t0.npy", np.float32([-1, 2]))
    flags = ["--precise_mode=0", "--output_dir=", "--precise_mode=1", "--ifm_name", ""]
    command("tosa", f"--test_desc={test}", *flags)
    np.testing.assert_array_equal(np.load(test.parent / "t1.npy"), [[1.0, 2.0]], strict=True)
    command("tosa", f"--test_desc={test}", f"--ofm_file={test.name}", status=2)
    assert json.loads(test.read_text())


@pytest.mark.parametrize("flag", ["--mode=fast", "--mode=strict", "--precise_mode=1"])
def test_an_overflow_that_nothing_reads_is_still_unpredictable(flag, tmp_path):
    graph = Graph()
    x = graph.input("i32", [2**31 - 1])
    graph.add("ADD", [x, x])
    test = describe(graph.output(graph.add("ABS", [x])), tmp_path)
    assert "overflows int32" in command("tosa", f"--test_desc={test}", flag, status=1).stderr


def test_a_wrong_output_is_not_blamed_on_the_graph():
    graph = Graph()
    x = graph.input("i32", [3])
    size = graph.add("ABS", [x])
    graph.output(size, graph.add("INTDIV", [x, size]))
    outputs = judge(graph, np.int32([0]), np.int32([1])).outputs
    assert [output.failures for output in outputs.values()] == [1, 0]
