"""Sequences, optionals, Scan and SequenceMap, against ONNX Runtime."""

import numpy as np
import pytest

import narrowcast
from support import (
    MODES,
    assert_agrees,
    assert_close,
    build,
    command,
    convert,
    error_in_peer,
    normal,
    peer,
    run,
    save,
    session,
)

X = {"x": normal(5, 4, 6)}
CONSTANTS = {"zero": 0, "one": 1, "last": -1, "four": 4, "sizes": [1, 0, 3], "half": 0.5}

# A list that grows in a loop and passes through a branch, as PyTorch exports one.
LISTS = """
    rows = SplitToSequence<keepdims=0>(x)
    count = SequenceLength(rows)
    nothing = SequenceEmpty()
    filled = Loop(count, "", nothing) <body = step (int64 i, bool go, seq(float[]) so_far)
            => (bool on, seq(float[]) more) {
        on = Identity(go)
        row = SequenceAt(rows, i)
        product = MatMul(row, w)
        grown = Exp(product)
        more = SequenceInsert(so_far, grown)
    }>
    long = Greater(count, one)
    kept = If(long) <
        then_branch = a () => (seq(float[]) shorter) { shorter = SequenceErase(filled, zero) },
        else_branch = b () => (seq(float[]) same) { same = Identity(filled) }>
    stacked = ConcatFromSequence<axis=0, new_axis=1>(kept)
    y = Log(stacked)
"""


def lists(scale):
    model = build(
        LISTS,
        "float[n, 4, 32] x",
        "float[m, 4, 48] y",
        w=normal(32, 48, scale=scale),
        zero=0,
        one=1,
    )
    return model, [{"x": normal(1 + seed % 3, 4, 32, seed=seed)} for seed in range(16)]


@pytest.mark.parametrize(
    "body",
    [
        "s = SplitToSequence<axis=1>(x) y = SequenceAt(s, last)",
        """s = SplitToSequence<axis=-1, keepdims=0>(x)
           y = ConcatFromSequence<axis=-2, new_axis=1>(s)""",
        "s = SplitToSequence<keepdims=0>(x, one) y = SequenceAt(s, last)",
        "s = SplitToSequence<axis=2>(x, four) y = SequenceAt(s, one)",
        """s = SplitToSequence<axis=1>(x, sizes) t = SequenceErase(s)
           y = ConcatFromSequence<axis=1>(t)""",
        """n = Neg(x) s = SequenceConstruct(x, x) t = SequenceInsert(s, n, last)
           y = ConcatFromSequence<axis=2>(t)""",
        "s = SequenceConstruct(half, half) t = SequenceAt(s, zero) y = Mul(x, t)",
        "s = SplitToSequence(x) y = SequenceLength(s)",
        "o = Optional(x) y = OptionalGetElement(o)",
        "o = Optional<type=float[2]>() y = OptionalHasElement(o)",
        """s = SplitToSequence(x, four)
           a, b = SequenceMap(s, half, s) <body = g (float[?, 4, 6] p, float k, float[?, 4, 6] q)
               => (float[?, 4, 6] r, int64[3] d) {
               m = Mul(p, k) r = Add(m, q) d = Shape(p) }>
           y = ConcatFromSequence<axis=0>(a)""",
    ],
)
def test_containers_inside_a_graph(body):
    used = {name: value for name, value in CONSTANTS.items() if name in body}
    assert_agrees(build(body, X, **used), X)


def test_lists_through_loops_and_branches():
    model, samples = lists(0.1)
    for feeds in samples[:3]:
        assert_agrees(model, feeds)


@pytest.mark.parametrize("mode", ["fast", "strict"])
def test_a_sequence_of_halves_keeps_its_type(mode):
    x = X["x"].astype(np.float16)
    model = build("d = Mul(x, x) y = SplitToSequence<keepdims=0>(d)", {"x": x})
    (got,) = run(model, {"x": x}, mode)
    np.testing.assert_array_equal(np.stack(got), x * x, strict=True)


@pytest.mark.parametrize("mode", MODES)
def test_containers_as_inputs_and_outputs(mode):
    model = build(
        """has = OptionalHasElement(extra)
           longer = If(has) <
               then_branch = a () => (seq(float[]) more) {
                   e = OptionalGetElement(extra) more = SequenceInsert(s, e) },
               else_branch = b () => (seq(float[]) same) { same = Identity(s) }>
           passed = Identity(extra)""",
        "seq(float[n]) s, optional(float[2]) extra",
        "seq(float[n]) longer, optional(float[2]) passed",
    )
    ours, theirs = session(model, mode), peer(model)
    assert [p.type for p in ours.get_inputs()] == [p.type for p in theirs.get_inputs()]
    items = [normal(3), normal(1)]
    for feeds in ({"s": items, "extra": normal(2)}, {"s": items, "extra": None}, {"s": items}):
        (longer, passed), (wanted, through) = ours.run(None, feeds), theirs.run(None, feeds)
        assert_close(longer, wanted, mode)
        np.testing.assert_array_equal(passed, through)
    assert ours.run(None, {"s": []}) == [[], None]


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"s": [np.zeros(2, np.int32)]}, "'s'.*a sequence of float32 cannot hold int32"),
        ({"s": normal(2)}, "'s' is float32 .2.; expected sequence of float32"),
        ({"s": None}, "'s' is none"),
        ({"s": [normal(2)]}, r"\(SequenceAt\): position 1 is out of range for a sequence of 1"),
    ],
)
def test_bad_sequences_are_refused(feeds, message):
    with pytest.raises(narrowcast.Error, match=message):
        run(build("y = SequenceAt(s, one)", "seq(float[n]) s", one=1), feeds)


def test_an_absent_optional_has_no_element():
    with pytest.raises(narrowcast.Error, match="the optional is absent"):
        run(build("y = OptionalGetElement(o)", "optional(float[2]) o"), {})


def scan(attributes="", inputs="float[5, 4, 6] x, float[4, 5, 6] z", opset=17):
    return build(
        f"""total, y, squares = Scan<num_scan_inputs=2, scan_input_axes=[0, -2], {attributes}
            body = g (float[4, 6] state, float[4, 6] a, float[4, 6] b)
                    => (float[4, 6] next, float[4, 6] out, float[4, 6] square) {{
                m = MatMul(state, w) t = Tanh(m) p = Mul(a, b) next = Add(t, p)
                out = Identity(next) square = Mul(a, a)
            }}>(start, x, z)""",
        inputs,
        "total, y, squares",
        opset=opset,
        start=normal(4, 6),
        w=normal(6, 6, scale=0.3),
    )


@pytest.mark.parametrize(
    "attributes",
    [
        "",
        "scan_input_directions=[1, 0], scan_output_directions=[0, 1],",
        "scan_output_axes=[-1, 1],",
    ],
)
def test_scan(attributes):
    assert_agrees(scan(attributes), {**X, "z": normal(4, 5, 6)})


def test_scan_of_no_steps_and_of_unequal_lengths():
    model = scan(inputs="float[m, 4, 6] x, float[4, n, 6] z")
    total, y, _ = run(model, {"x": normal(0, 4, 6), "z": normal(4, 0, 6)})
    np.testing.assert_array_equal(total, normal(4, 6))
    assert y.shape == (0, 4, 6)
    with pytest.raises(narrowcast.Error, match=r"\(Scan\).*index 2"):
        run(model, {"x": normal(2, 4, 6), "z": normal(4, 3, 6)})


def test_scan_over_a_batch_in_opset_8():
    model = build(
        """total, y = Scan<num_scan_inputs=1, directions=[1],
            body = g (float[6] state, float[6] a) => (float[6] next, float[6] out) {
                next = Add(state, a) out = Neg(next) }>("", start, x)""",
        X,
        "total, y",
        opset=8,
        start=normal(5, 6),
    )
    assert_agrees(model, X)


def test_a_scan_with_no_state_is_read_and_written(tmp_path):
    model = build(
        """y = Scan<num_scan_inputs=1, body = g (float[4, 6] a) => (float[4, 6] b) {
            b = MatMul(a, w) }>(x)""",
        X,
        w=normal(6, 6),
    )
    assert_agrees(model, X)
    samples = [{"x": x} for x in normal(16, 5, 4, 6)]
    result, narrowed = convert(model, samples, tmp_path, to="fp16")
    assert error_in_peer(model, narrowed, samples) <= result.budget


@pytest.mark.parametrize("to", ["fp16", "int8"])
@pytest.mark.parametrize("kind", ["lists", "scan"])
def test_convert_and_verify(kind, to, tmp_path):
    model, samples = lists(0.1)
    if kind == "scan":
        model = build(
            """h, y = Scan<num_scan_inputs=1, body = g (float[4, 32] s, float[4, 32] a)
                    => (float[4, 32] t, float[4, 32] o) {
                m = MatMul(s, w) p = Add(m, a) t = Tanh(p) o = Identity(t) }>(start, x)""",
            "float[n, 4, 32] x",
            "float[n, 4, 32] y",
            start=normal(4, 32),
            w=normal(32, 32, scale=0.1),
        )
    result, narrowed = convert(model, samples, tmp_path, to=to)
    assert result.narrow_share == 1
    assert error_in_peer(model, narrowed, samples) <= result.budget
    assert narrowcast.verify(model, narrowed, samples=samples).within_budget


def test_explain_sees_through_sequences():
    model, samples = lists(1.0)
    worst = narrowcast.explain(model, as_format="fp16", samples=samples).causes[0]
    assert (worst.tensor, worst.op) == ("grown", "Exp")
    # Here only the adjoints can tell that the product's rounding reaches the output.
    model, samples = lists(0.1)
    causes = narrowcast.explain(model, as_format="int8", samples=samples).causes
    assert (causes[0].tensor, causes[0].share) == ("product", pytest.approx(1, abs=0.05))


@pytest.mark.parametrize(
    ("inputs", "body", "message"),
    [
        ("seq(float[2]) x", "y = ConcatFromSequence<axis=0>(x)", "input 'x' is a sequence"),
        ("optional(float[2]) x", "y = OptionalGetElement(x)", "input 'x' is optional"),
        ("float[2] x", "y = SplitToSequence(x)", "output 'y' is a sequence"),
    ],
)
def test_samples_cannot_hold_containers(inputs, body, message, tmp_path):
    path = save(build(body, inputs), tmp_path / "model.onnx")
    np.savez(tmp_path / "sample.npz", x=normal(2))
    data = ("--data", tmp_path / "sample.npz")
    for arguments in (
        ("verify",),
        ("run", "-o", tmp_path / "out"),
        ("convert", "-o", tmp_path / "o.onnx"),
        ("explain", "--as", "fp16"),
    ):
        assert message in command(arguments[0], path, *arguments[1:], *data, status=2).stderr
    assert "sequence of float32" in command("show", path).stdout or "optional" in inputs
