"""Work that Ray shares among two workers must give the figures of one process."""

import dataclasses
import os
import pickle
import signal

import numpy as np
import pyarrow
import pytest

import narrowcast
from support import build, mlp, mlp_samples, normal, save

# Read when Ray is imported. The second keeps every address on the loopback interface.
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
import ray

MODEL = mlp().SerializeToString()
# Of several shapes, and with one far from the others that no search sees.
SAMPLES = [{"x": normal(1 + i % 3, 32, seed=i, scale=9 if i == 201 else 1)} for i in range(300)]


@pytest.fixture(scope="module", autouse=True)
def cluster():
    ray.init(
        "local",
        num_cpus=2,
        _node_ip_address="127.0.0.1",
        include_dashboard=False,
        object_store_memory=200 << 20,
    )
    yield
    ray.shutdown()


@pytest.fixture(scope="module")
def narrowed(tmp_path_factory):
    path = tmp_path_factory.mktemp("ray") / "int8.onnx"
    narrowcast.convert(MODEL, mlp_samples(), to="int8").save(path)
    return path


def dataset(samples=SAMPLES):
    return ray.data.from_items(samples, override_num_blocks=7)


def dying_once(marker):
    def die():
        if not marker.exists():
            marker.touch()
            os._exit(1)

    return die


def assert_same_verdict(got, expected):
    assert str(got) == str(expected)
    assert got.error == pytest.approx(expected.error, rel=1e-12)
    for name, output in expected.outputs.items():
        for field, value in dataclasses.asdict(output).items():
            close = pytest.approx(value, rel=1e-12) if isinstance(value, float) else value
            assert getattr(got.outputs[name], field) == close, field


def test_verify(narrowed):
    expected = narrowcast.verify(MODEL, narrowed, SAMPLES)
    rows = dataset()
    assert_same_verdict(narrowcast.verify(MODEL, narrowed, rows), expected)
    assert not rows.context.execution_options.preserve_order


def test_verify_with_a_metric_when_a_worker_dies(narrowed, tmp_path):
    die = dying_once(tmp_path / "died")

    def gap(got, reference):
        return np.abs(got["y"] - reference["y"]).max()

    got = narrowcast.verify(MODEL, narrowed, dataset(), metric=lambda *both: die() or gap(*both))
    assert (tmp_path / "died").exists()
    assert_same_verdict(got, narrowcast.verify(MODEL, narrowed, SAMPLES, metric=gap))


def test_calibration_covers_every_row_when_a_worker_dies(tmp_path):
    model = build(
        "c = Conv(x, w) r = Relu(c) y = Conv(r, w)", "float[1, 8, 9, 9] x", w=normal(8, 8, 3, 3)
    ).SerializeToString()
    pixels = np.random.default_rng(0).uniform(-1, 1, (200, 1, 8, 9, 9)).astype(np.float32)
    pixels[101] *= 5
    samples, die = [{"x": x} for x in pixels], dying_once(tmp_path / "died")
    sources = {
        "ray": dataset(samples).map(lambda row: die() or row),
        "local": samples,
        "searched alone": samples[::10],
    }
    for name, source in sources.items():
        # In fp8 the scales are fixed, so the file shows what calibration saw.
        result = narrowcast.convert(model, source, to="fp8", budget=0.5, search_samples=20)
        result.save(tmp_path / name)
    shared, local, alone = ((tmp_path / name).read_bytes() for name in sources)
    assert (tmp_path / "died").exists()
    assert shared == local != alone


@pytest.mark.parametrize("form", ["array", "nested lists"])
def test_rows_as_ray_reads_them(form):
    x = normal(9, 2, 32)
    rows = (
        ray.data.from_numpy(x)
        if form == "array"
        else ray.data.from_arrow(pyarrow.table({"x": x.tolist()}))
    )
    assert_same_verdict(
        narrowcast.verify(MODEL, samples=rows),
        narrowcast.verify(MODEL, samples=[{"x": row} for row in x]),
    )


def test_explain_takes_every_row():
    why = narrowcast.explain(
        MODEL, samples=ray.data.from_numpy(normal(70, 2, 32)), as_format="fp16"
    )
    assert why.samples == 70


def test_a_bad_row_is_named():
    samples = [{"x": normal(2, 31 if i == 70 else 32)} for i in range(80)]
    with pytest.raises(narrowcast.Error, match="sample 70"):
        narrowcast.verify(MODEL, samples=dataset(samples))


@pytest.mark.parametrize("stop", [KeyboardInterrupt, ZeroDivisionError])
def test_a_stopped_job_leaves_few_shards_running(stop, tmp_path):
    shards, caller = 20, os.getpid()
    # The metric can tell each row's shard, as the model's output is its input.
    model = build("y = Identity(x)", "float[1] x").SerializeToString()
    rows = ray.data.from_numpy(np.repeat(np.arange(shards, dtype=np.float32), 64)[:, None])

    def metric(got, _):
        started = tmp_path / str(int(got["y"][0]))
        if not started.exists():
            started.touch()
            if got["y"][0] == 1 and stop is KeyboardInterrupt:
                os.kill(caller, signal.SIGINT)
            elif got["y"][0] == 1:
                raise stop
        return 0

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    with pytest.raises(stop):
        narrowcast.verify(model, samples=rows, metric=metric)
    # This takes both processors, so what was left has ended. Nothing stops a later job.
    assert narrowcast.verify(model, samples=rows, threads=2).error == 0
    assert len(list(tmp_path.iterdir())) <= 5


def test_more_threads_than_any_node_has():
    got = narrowcast.verify(MODEL, samples=dataset(SAMPLES[:9]), threads=3)
    assert_same_verdict(got, narrowcast.verify(MODEL, samples=SAMPLES[:9], threads=3))


def test_a_stream_is_refused():
    with pytest.raises(narrowcast.Error, match="stream"):
        narrowcast.verify(MODEL, samples=dataset(), carry={"y": "x"})


def test_batch_inference(tmp_path):
    session = narrowcast.InferenceSession(save(mlp(), tmp_path / "mlp.onnx"), threads=1)
    x = normal(50, 32)
    results = ray.data.from_numpy(x).map_batches(
        lambda batch: {"y": session.run(None, {"x": batch["data"]})[0]}, batch_size=50
    )
    expected = pickle.loads(pickle.dumps(session)).run(None, {"x": x})[0]
    np.testing.assert_array_equal(results.take_batch(50)["y"], expected)
