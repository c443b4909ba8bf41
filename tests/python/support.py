"""Small models from text, and the independent results that they are held to."""

import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import narrowcast

MODES = ("fast", "strict", "precise")
COMMAND = Path(sys.executable).with_name("narrowcast")
# The same command line without Python, which starts in a tenth of the time.
NATIVE_COMMAND = Path(narrowcast.__file__).with_name("bin") / "narrowcast"


def normal(*shape, scale=1.0, seed=0):
    """Seeded by shape too, so that no test depends on which others ran."""
    rng = np.random.default_rng([seed, zlib.crc32(repr(shape).encode())])
    return np.asarray(rng.normal(0, scale, shape), np.float32)


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


def as_array(value):
    """Python's floats become float32, and its integers int64."""
    array = np.asarray(value)
    is_plain = not isinstance(value, np.ndarray | np.generic)
    return array.astype(np.float32) if is_plain and array.dtype == np.float64 else array


def build(body, inputs, outputs="y", *, opset=17, **weights):
    """A model from nodes in ONNX's text syntax. `inputs` is such text too, or example arrays."""
    signature = inputs if isinstance(inputs, str) else ""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}]> g ({signature}) => ({outputs}) {{{body}}}'
    )
    for name, array in ({} if signature else inputs).items():
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, element, array.shape))
    model.graph.initializer.extend(
        numpy_helper.from_array(as_array(value), name) for name, value in weights.items()
    )
    model = onnx.shape_inference.infer_shapes(model, strict_mode=True)
    del model.graph.value_info[:]
    return model


def session(model, mode="fast", threads=2):
    return narrowcast.InferenceSession(model.SerializeToString(), mode=mode, threads=threads)


def run(model, feeds, mode="fast"):
    return session(model, mode).run(None, feeds)


def peer(model, *, optimize=False):
    """ONNX Runtime. Unless it may `optimize`, it runs each node as written."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model if isinstance(model, Path) else model.SerializeToString()
    return onnxruntime.InferenceSession(source, options)


def relative_error(got, expected):
    got, expected = (np.asarray(array, np.float64) for array in (got, expected))
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def assert_close(got, expected, mode="fast", tolerance=2e-5):
    """Integers must be equal, and floats within `tolerance` of the largest finite one."""
    for ours, theirs in zip(got, expected, strict=True):
        assert ours.shape == theirs.shape
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs, strict=True)
            continue
        assert ours.dtype == (np.float64 if mode == "precise" else theirs.dtype)
        wide = theirs.astype(np.float64)
        peak = np.abs(wide[np.isfinite(wide)]).max(initial=0)
        np.testing.assert_allclose(ours.astype(np.float64), wide, rtol=0, atol=tolerance * peak)


def assert_agrees(model, feeds, modes=MODES):
    """With ONNX Runtime."""
    expected = peer(model).run(None, feeds)
    for mode in modes:
        assert_close(run(model, feeds, mode), expected, mode)


def convert(model, samples, folder, **options):
    result = narrowcast.convert(model.SerializeToString(), samples, **options)
    result.save(folder / "narrow.onnx")
    narrowed = onnx.load(folder / "narrow.onnx")
    onnx.checker.check_model(narrowed, full_check=True)
    return result, narrowed


def verdict(references, results, dtype=np.float32, **options):
    """Of a model that returns whatever it is told to."""
    samples = [
        {"a": np.array(a, dtype), "b": np.array(b, dtype)}
        for a, b in zip(references, results, strict=True)
    ]
    kind = "float" if dtype is np.float32 else np.dtype(dtype).name
    kind += f"[{', '.join('?' * samples[0]['a'].ndim)}]"
    original, narrowed = (
        build(f"y = Identity({name})", f"{kind} a, {kind} b").SerializeToString() for name in "ab"
    )
    return narrowcast.verify(original, narrowed, samples, **options)


def error_in_peer(model, narrowed, samples):
    expected, got = (
        zip(*(session.run(None, sample) for sample in samples), strict=True)
        for session in (peer(model), peer(narrowed, optimize=True))
    )
    return max(
        relative_error(np.concatenate(ours, None), np.concatenate(theirs, None))
        for ours, theirs in zip(got, expected, strict=True)
    )


def command(*arguments, status=0, program=NATIVE_COMMAND, **options):
    words = [program, *map(str, arguments)]
    result = subprocess.run(words, capture_output=True, text=True, **options)
    assert result.returncode == status, result.stderr
    return result


def save(model, path):
    onnx.save(model, path)
    return path


def save_samples(samples, folder):
    folder.mkdir()
    for index, sample in enumerate(samples):
        np.savez(folder / f"{index}.npz", **sample)
    return folder


def mlp():
    return build(
        "h = Gemm<transB=1>(x, w1, b1) a = Relu(h) m = MatMul(a, w2) y = Add(m, b2)",
        "float[batch, 32] x",
        w1=normal(96, 32, scale=0.2),
        b1=normal(96, scale=0.1),
        w2=normal(96, 24, scale=0.1),
        b2=normal(24, scale=0.1),
    )


def mlp_samples(count=24, seed=0):
    return [{"x": x} for x in normal(count, 4, 32, seed=seed)]
