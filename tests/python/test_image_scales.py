"""Narrowed convolutions behave like their originals, in our engine and in ONNX Runtime."""

import numpy as np
import pytest

from support import build, convert, normal, peer, relative_error, session

PADS = "pads=[1, 1, 1, 1]"


def filters(*shape, seed=0):
    return normal(*shape, scale=np.prod(shape[1:]) ** -0.5, seed=seed)


# Each reaches another kernel, with padding. The image's shape, the nodes, and the filters' shapes.
NETWORKS = {
    "plain": (
        (3, 9, 7),
        f"a = Conv<{PADS}>(x, u) r = Relu(a) y = Conv<{PADS}, strides=[2, 2]>(r, v)",
        [(19, 3, 3, 3), (21, 19, 3, 3)],
    ),
    "winograd": (
        (32, 14, 14),
        f"a = Conv<{PADS}>(x, u) h = HardSwish(a) b = Conv<{PADS}>(h, v) y = Add(b, h)",
        [(32, 32, 3, 3), (32, 32, 3, 3)],
    ),
    "depthwise": (
        (11, 6, 10),
        f"a = Conv<{PADS}, group=11>(x, u) y = Conv(a, v)",
        [(11, 1, 3, 3), (5, 11, 1, 1)],
    ),
    "grouped": (
        (6, 20, 3),
        "a = Conv<pads=[2, 0, 2, 1], group=2>(x, u) y = Conv(a, v)",
        [(10, 3, 5, 2), (4, 10, 1, 1)],
    ),
    "one pixel": ((40, 1, 1), "a = Conv(x, u) y = Conv(a, v)", [(24, 40, 1, 1), (70, 24, 1, 1)]),
    "bands": (
        (8, 60, 60),
        f"""a = Conv<{PADS}>(x, u) r = Relu(a) d = Conv<{PADS}, group=64, strides=[2, 2]>(r, v)
            y = Conv(d, w)""",
        [(64, 8, 3, 3), (64, 1, 3, 3), (8, 64, 1, 1)],
    ),
    "pooled bands": (
        (3, 60, 60),
        f"""a = Conv<{PADS}>(x, u) p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(a)
            y = Conv(p, v)""",
        [(64, 3, 3, 3), (8, 64, 1, 1)],
    ),
    "broadcast": (
        (8, 5, 5),
        "a = Conv(x, u) s = Add(a, x) y = Conv(s, v)",
        [(8, 8, 5, 5), (8, 8, 1, 1)],
    ),
}


@pytest.fixture(scope="module", params=NETWORKS)
def narrowed(request, tmp_path_factory):
    """The image's shape, and what runs a batch: the original, and the int8 file in each engine."""
    shape, body, shapes = NETWORKS[request.param]
    weights = {
        name: filters(*size, seed=ord(name)) for name, size in zip("uvw", shapes, strict=False)
    }
    # With open sizes, the product cannot know that the residual is the larger.
    sizes = [shape[0], "h", "w"] if request.param == "broadcast" else shape
    model = build(body, f"float[n, {', '.join(map(str, sizes))}] x", **weights)
    samples = [{"x": x} for x in normal(16, 1, *shape)]
    result, file = convert(model, samples, tmp_path_factory.mktemp("int8"), to="int8", budget=0.5)
    assert result.narrow_share > 0.95
    sessions = [peer(model), session(file), session(file, threads=1), session(file, "strict")]
    sessions += [peer(file), peer(file, optimize=True)]
    return shape, [lambda x, s=s: s.run(None, {"x": x})[0] for s in sessions]


def unlike_images(shape):
    """Far larger and smaller than any sample, all of one sign, and blank."""
    x = normal(8, *shape, seed=1)
    x[1], x[2], x[3], x[4], x[5], x[6] = 4 * x[1], 1e6 * x[2], 1e-6 * x[3], abs(x[4]), -abs(x[5]), 0
    return x


def test_no_image_is_clipped(narrowed):
    shape, (original, *engines) = narrowed
    x = unlike_images(shape)
    for run in engines:
        for got, expected in zip(run(x), original(x), strict=True):
            assert np.linalg.norm(got - expected) <= 0.05 * np.linalg.norm(expected)


def test_an_image_does_not_depend_on_its_batch(narrowed):
    shape, (_, *engines) = narrowed
    x = unlike_images(shape)
    for run in engines:
        together = run(x)
        for index in (0, 4, 7):
            assert relative_error(together[index], run(x[index : index + 1])[0]) <= 1e-3
    np.testing.assert_array_equal(engines[0](x), engines[1](x))
    assert engines[0](x[:0]).shape == (0, *together.shape[1:])


@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf])
def test_a_nan_is_kept_and_stays_in_its_image(narrowed, value):
    shape, (original, *engines) = narrowed
    clean = normal(3, *shape, seed=2)
    x = clean.copy()
    x[1].flat[-1] = value
    # ONNX Runtime's own pooling loses a NaN, in the original too.
    for run in engines[:3] if shape == NETWORKS["pooled bands"][0] else engines:
        y = run(x)
        assert np.isnan(y[1][~np.isfinite(original(x)[1])]).all()
        np.testing.assert_array_equal(y[::2], run(clean)[::2])


def test_an_input_with_no_negative_element_has_all_256_codes(tmp_path):
    model = build("y = Conv(x, w)", "float[n, 1, 16, 16] x", w=np.float32([[[[1, 0], [0, 0]]]]))
    _, file = convert(model, [{"x": x} for x in normal(16, 1, 1, 16, 16)], tmp_path, to="int8")
    x = np.arange(256, dtype=np.float32).reshape(1, 1, 16, 16)
    for engine in (session(file), peer(file, optimize=True)):
        np.testing.assert_allclose(engine.run(None, {"x": x})[0], x[..., :-1, :-1], rtol=1e-6)


@pytest.mark.parametrize("product", ["Conv", "MatMul"])
def test_fp8_has_room_for_larger_inputs_after_a_gate(product, tmp_path):
    shape = (32, 32, 1) if product == "Conv" else (32, 32)
    body = f"a = {product}(x, u) g = Mul(a, a) y = {product}(g, v)"
    model = build(body, "float[1, 32, 32] x", u=filters(*shape), v=filters(*shape, seed=1))
    samples = [{"x": x} for x in normal(16, 1, 32, 32)]
    result, file = convert(model, samples, tmp_path, to="fp8", budget=0.2)
    assert result.narrow_share == pytest.approx(1)
    for feeds in samples:
        larger = {"x": 4 * feeds["x"]}
        assert relative_error(*(peer(m).run(None, larger)[0] for m in (file, model))) < 0.12
