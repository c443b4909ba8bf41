"""Loops that build up a result, in each way that exporters spell it."""

import time

import numpy as np
import pytest

from support import MODES, build, session

WIDTH = 64
LIST = "s = SequenceEmpty()", "seq(float[64])", "y = ConcatFromSequence<axis=0, new_axis=1>(all)"
# What comes before the loop, the type that it carries, what comes after it, and its step.
FORMS = {
    "append": (*LIST, "b = SequenceInsert(a, next)"),
    "prepend": (*LIST, "b = SequenceInsert(a, next, zero)"),
    "concat": (
        "s = Identity(no_rows)",
        "float[?, 64]",
        "y = Identity(all)",
        "row = Unsqueeze(next, first) b = Concat<axis=0>(a, row)",
    ),
    "prepend by concat": (
        "s = Identity(no_rows)",
        "float[?, 64]",
        "y = Identity(all)",
        "row = Unsqueeze(next, first) b = Concat<axis=0>(row, a)",
    ),
    "concat at both ends": (
        "s = Transpose(no_rows)",
        "float[64, ?]",
        "front, back = Split<axis=1>(all) y = Transpose(back)",
        "column = Unsqueeze(next, second) b = Concat<axis=1>(column, a, column)",
    ),
    "concat columns": (
        "s = Transpose(no_rows)",
        "float[64, ?]",
        "y = Transpose(all)",
        "column = Unsqueeze(next, second) b = Concat<axis=1>(a, column)",
    ),
    "scatter": (
        "m = Unsqueeze(n, first) size = Concat<axis=0>(m, width) s = ConstantOfShape(size)",
        "float[?, 64]",
        "y = Identity(all)",
        "at = Unsqueeze(i, first) b = ScatterND(a, at, next)",
    ),
}
X = np.arange(WIDTH, dtype=np.float32)


def looping(form):
    before, carried, after, step = FORMS[form]
    body = f"""{before}
        last, all = Loop(n, "", x, s) <body = g (int64 i, bool go, float[64] state, {carried} a)
            => (bool again, float[64] next, {carried} b) {{
            again = Identity(go) next = Add(state, one) {step} }}>
        {after}"""
    weights = {"one": 1.0, "zero": 0, "first": [0], "second": [1], "width": [WIDTH]}
    no_rows = np.empty((0, WIDTH), np.float32)
    return build(body, "float[64] x, int64 n", "float[?, ?] y", no_rows=no_rows, **weights)


def seconds_for(steps, form, running):
    start = time.process_time()
    (got,) = running.run(None, {"x": X, "n": np.array(steps)})
    spent = time.process_time() - start
    expected = X + np.arange(1, steps + 1)[:, None]
    np.testing.assert_array_equal(got, expected[::-1] if "prepend" in form else expected)
    return spent


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("form", FORMS)
def test_time_is_linear_in_the_steps(form, mode):
    running = session(looping(form), mode, threads=1)
    few, many = (min(seconds_for(steps, form, running) for _ in range(3)) for steps in (1000, 8000))
    assert many < 24 * few


@pytest.mark.parametrize("mode", MODES)
def test_a_scatter_leaves_alone_what_is_still_read(mode):
    body = """s = Neg(x)
        y, z = Loop(n, "", s) <body = g (int64 i, bool go, float[64] a)
            => (bool again, float[64] b, float[64] seen) {
            again = Identity(go) seen = Identity(a)
            at = Unsqueeze(i, first) b = ScatterND(a, at, one) }>"""
    outputs = "float[64] y, float[?, 64] z, float[64] s"
    model = build(body, "float[64] x, int64 n", outputs, first=[0], one=1.0)
    y, z, s = session(model, mode).run(None, {"x": X, "n": np.array(WIDTH)})
    np.testing.assert_array_equal(y, np.ones(WIDTH))
    np.testing.assert_array_equal(z, np.where(np.tri(WIDTH, k=-1), 1, -X))
    np.testing.assert_array_equal(s, -X)
