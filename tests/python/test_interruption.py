"""Ctrl-C, sent to work that would otherwise never end."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from support import COMMAND, MODES, build, normal, save, save_samples, session

LOOP = """y = Loop(n, "", x) <body = b (int64 i, bool go, float[4, 4] a)
    => (bool go2, float[4, 4] c) {go2 = Identity(go) c = %s}>"""
PORTS = "float[4, 4] x, int64 n", "float[4, 4] y"
FOREVER = np.array(2**62)
MODELS = {
    "loop": build(LOOP % "Neg(a)", *PORTS),
    "loop without steps": build(LOOP % "Identity(a)", *PORTS),
}

# The timer's thread needs the GIL to send the signal, so this also shows that it is released.
SCRIPT = """import os, signal, sys, threading, numpy as np, narrowcast
path, mode, call = sys.argv[1:]
session = narrowcast.InferenceSession(path, mode=mode, threads=2)
feeds = dict(x=np.ones((4, 4), np.float32), n=np.array(2**62))
calls = dict(
    run=lambda: session.run(None, feeds),
    verify=lambda: narrowcast.verify(path, samples=feeds),
    convert=lambda: narrowcast.convert(path, feeds),
)
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    calls[call]()
except KeyboardInterrupt:
    print("interrupted", session.run(None, feeds | dict(n=np.array(2)))[0].shape)
"""


@pytest.mark.parametrize(
    ("model", "mode", "call"),
    [
        *(("loop", mode, "run") for mode in MODES),
        ("loop without steps", "fast", "run"),
        ("loop", "fast", "verify"),
        ("loop", "fast", "convert"),
    ],
)
def test_python_raises_and_the_session_stays_usable(model, mode, call, tmp_path):
    path = save(MODELS[model], tmp_path / "model.onnx")
    line = [sys.executable, "-c", SCRIPT, path, mode, call]
    assert subprocess.check_output(line, text=True, timeout=120) == "interrupted (4, 4)\n"


def scattered_boxes(count):
    corners = normal(1, count, 2, scale=1e4)
    return {"x": np.dstack([corners, corners + 1]), "s": normal(1, 2, count)}


def recurrent(op, gates, size, steps, batch):
    weights = {"w": normal(1, gates * size, 1), "r": normal(1, gates * size, size, scale=0.02)}
    return f"a, y = {op}<hidden_size={size}>(x, w, r)", {"x": normal(steps, batch, 1)}, weights


# Each is one node, or is fused into one, and takes seconds.
LONG_NODES = {
    "LSTM": lambda: recurrent("LSTM", 4, 1024, 4000, 1),
    "RNN": lambda: recurrent("RNN", 1, 2048, 8000, 1),
    "attention": lambda: (
        "t = Transpose(x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x)",
        {"x": normal(60000, 32)},
        {},
    ),
    "suppression": lambda: (
        "y = NonMaxSuppression(x, s, most)",
        scattered_boxes(80000),
        {"most": [10**6]},
    ),
    "determinant": lambda: ("y = Det(x)", {"x": normal(2, 3000, 3000)}, {}),
    "integer product": lambda: ("y = MatMul(x, x)", {"x": np.full((2000, 2000), 2**40)}, {}),
    "sort": lambda: ("y = Unique(x)", {"x": normal(8_000_000)}, {}),
}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("node", LONG_NODES)
def test_one_long_node_stops_at_once(node, threads):
    body, feeds, weights = LONG_NODES[node]()
    running = session(build(body, feeds, **weights), threads=threads)
    # The processor's time counts, so that a busy machine does not.
    earlier = signal.signal(signal.SIGPROF, signal.default_int_handler)
    start = time.process_time()
    try:
        signal.setitimer(signal.ITIMER_PROF, 0.2)
        with pytest.raises(KeyboardInterrupt):
            running.run(None, feeds)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, earlier)
    assert time.process_time() - start < 0.6


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_command_stops_and_leaves_the_earlier_output(number, tmp_path):
    save(MODELS["loop"], tmp_path / "model.onnx")
    save_samples([{"x": normal(4, 4), "n": FOREVER}], tmp_path / "data")
    (tmp_path / "out.onnx").write_text("earlier")
    before = set(tmp_path.rglob("*"))
    process = subprocess.Popen(
        [COMMAND, "convert", "model.onnx", "--data", "data", "-o", "out.onnx"],
        cwd=tmp_path,
        env={"TMPDIR": tmp_path},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    time.sleep(0.5)
    process.send_signal(number)
    assert process.wait(timeout=120) == -number
    assert (tmp_path / "out.onnx").read_text() == "earlier"
    assert set(tmp_path.rglob("*")) == before
