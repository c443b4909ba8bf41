"""One session, shared by threads and by forked processes."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import MODES, build, normal, session

MODEL = build(
    """c = Conv<pads=[1, 1, 1, 1]>(x, w) r = Relu(c) rows = Reshape(r, shape)
    columns = Transpose<perm=[0, 2, 1]>(rows) scores = MatMul(rows, columns) p = Softmax(scores)
    mixed = MatMul(p, rows) n = LayerNormalization(mixed, gain) y = MatMul(n, head)
    z = ReduceSum(n)""",
    "float[batch, 8, 12, 12] x",
    "y, z",
    w=normal(48, 8, 3, 3, scale=0.05),
    shape=[0, 48, 144],
    gain=normal(144),
    head=normal(144, 100),
)
SAMPLES = [{"x": normal(batch, 8, 12, 12)} for batch in (1, 2, 3, 5)]


def bits(engine, sample):
    return [output.tobytes() for output in engine.run(None, sample)]


@pytest.mark.parametrize("mode", MODES)
def test_every_run_gives_the_same_bits(mode):
    expected = [bits(session(MODEL, mode, threads=1), sample) for sample in SAMPLES]
    shared = session(MODEL, mode, threads=3)
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda sample: bits(shared, sample), SAMPLES * 8)) == expected * 8


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_a_run_has_the_session_and_its_threads():
    shared = session(MODEL, threads=3)
    expected = bits(shared, SAMPLES[-1])
    done = threading.Event()

    def keep_running():
        while not done.is_set():
            assert bits(shared, SAMPLES[-1]) == expected

    def status_of_child():
        if child := os.fork():
            return os.waitpid(child, 0)[1]
        passed = False
        try:
            signal.alarm(120)  # A deadlock becomes a failure.
            same = bits(shared, SAMPLES[-1]) == expected
            passed = same and len(list(Path("/proc/self/task").iterdir())) == 3
        finally:
            os._exit(not passed)

    with ThreadPoolExecutor(2) as pool:
        runners = [pool.submit(keep_running) for _ in range(2)]
        try:
            statuses = [status_of_child() for _ in range(20)]
        finally:
            done.set()
    assert statuses == [0] * 20
    assert [runner.exception() for runner in runners] == [None, None]
