"""IDX files, as arrays and as samples."""

import gzip
import json
import struct

import numpy as np
import pytest

import narrowcast
from support import build, codes, command, normal, save

TYPES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}
IMAGES = codes(np.uint8, 12, 4, 6)


def header(code, *shape):
    return struct.pack(f">HBB{len(shape)}I", 0, code, len(shape), *shape)


def to_idx(array):
    kind = array.dtype.str[1:]
    return header(TYPES[kind], *array.shape) + array.astype(f">{kind}").tobytes()


def write(folder, content, name="data.idx"):
    (folder / name).write_bytes(content)
    return folder / name


def in_two_streams(content):
    return gzip.compress(content[:6]) + gzip.compress(content[6:])


@pytest.mark.parametrize("pack", [bytes, gzip.compress, in_two_streams])
@pytest.mark.parametrize("shape", [(), (1,), (3, 0), (2, 3, 300)])
@pytest.mark.parametrize("kind", TYPES)
def test_every_type_loads(tmp_path, kind, shape, pack):
    array = normal(*shape).astype(kind) if "f" in kind else np.asarray(codes(kind, *shape))
    loaded = narrowcast.load_idx(write(tmp_path, pack(to_idx(array))))
    np.testing.assert_array_equal(loaded, array, strict=True)


def test_the_best_compressed_file_is_not_taken_for_a_truncated_one(tmp_path):
    content = gzip.compress(to_idx(np.zeros(20_000_000, np.uint8)))
    assert narrowcast.load_idx(write(tmp_path, content)).shape == (20_000_000,)


GOOD = to_idx(IMAGES)
ZIPPED = gzip.compress(GOOD)
MALFORMED = [
    (b"", "it is empty"),
    (GOOD[:3], "truncated within its header"),
    (GOOD[:9], "truncated within its header"),
    (b"PK" + GOOD[2:], "magic number starts with 00 00, but got 50 4B"),
    (gzip.compress(b"some text"), "magic number"),
    (header(0x0A, 1) + b"x", "no element type 0x0A"),
    (header(8, *[1] * 200) + b"x", "more than 10 dimensions"),
    (GOOD[:-1], r"truncated: uint8 \[12, 4, 6\] takes 288 bytes, but at most 287"),
    (gzip.compress(GOOD[:-1]), "takes 288 bytes, but at most 287"),
    (GOOD + b"\0", "trailing bytes"),
    (gzip.compress(GOOD + b"\0"), "trailing bytes"),
    (header(8, *[2**32 - 1] * 3), "too large"),
    (header(0x0E, 2**32 - 1, 16), "truncated"),
    (gzip.compress(header(0x0E, 2**32 - 1, 16)), "truncated"),
    (ZIPPED[:-30], "gzip stream is truncated"),
    (ZIPPED[:-1], "gzip stream is truncated"),
    (ZIPPED[:-8] + bytes(8), "gzip stream is damaged: incorrect data check"),
    (ZIPPED + b"more", "4 stray bytes follow the gzip stream"),
]


@pytest.mark.parametrize(("content", "cause"), MALFORMED, ids=range(len(MALFORMED)))
def test_a_malformed_file_is_refused_with_its_cause(tmp_path, content, cause):
    path = write(tmp_path, content)
    with pytest.raises(narrowcast.Error, match=rf"data\.idx: .*{cause}"):
        narrowcast.load_idx(path)
    with pytest.raises(narrowcast.Error, match=rf"data\.idx: .*{cause}"):
        narrowcast.verify(build("y = Neg(x)", "float[24] x").SerializeToString(), samples=path)


@pytest.mark.parametrize(
    ("array", "signature", "shape"),
    [
        (IMAGES, "uint8[4, 6]", (4, 6)),
        (IMAGES, "int64[N, 4, 6]", (1, 4, 6)),
        (IMAGES, "float[1, 1, 4, 6]", (1, 1, 4, 6)),
        (IMAGES, "float[N, C, H, W]", (1, 1, 4, 6)),
        (IMAGES, "double[N, H, W, 1]", (1, 4, 6, 1)),
        (IMAGES, "float[N, 24]", (1, 24)),
        (IMAGES, "float16[24]", (24,)),
        (IMAGES, "float[3, 24]", (3, 24)),
        (IMAGES, "float[12, 4, 6]", (12, 4, 6)),
        (normal(12, 24), "float[N, 1, 4, 6]", (1, 1, 4, 6)),
        (IMAGES[:1], "float[N, 24]", (1, 24)),
    ],
)
def test_items_are_fitted_to_the_input_and_keep_their_values(tmp_path, array, signature, shape):
    model = save(build("y = Identity(x)", f"{signature} x"), tmp_path / "model.onnx")
    data = write(tmp_path, gzip.compress(to_idx(array)), "images.gz")
    command("run", model, "--data", data, "-o", tmp_path / "out")
    results = [np.load(path)["y"] for path in sorted((tmp_path / "out").iterdir())]
    np.testing.assert_array_equal(results, array.reshape(-1, *shape))


@pytest.mark.parametrize(
    ("array", "inputs", "cause"),
    [
        (IMAGES, "float[N, 6, 4] x", r"\[12, 4, 6\]; expected float32 \[N, 6, 4\]"),
        (IMAGES, "float[N, 25] x", r"expected float32 \[N, 25\]"),
        (IMAGES, "int8[N, 24] x", "cannot hold its value"),
        (IMAGES, "float[N, 24] x, float[1] z", "holds one array"),
        (IMAGES[:, :0], "float[N, H, W] x", "holds no samples"),
    ],
)
def test_items_that_do_not_fit_are_refused(tmp_path, array, inputs, cause):
    model = build("y = Identity(x)", inputs).SerializeToString()
    with pytest.raises(narrowcast.Error, match=cause):
        narrowcast.verify(model, samples=write(tmp_path, to_idx(array)))


def test_every_command_takes_them(tmp_path):
    model = build("y = MatMul(x, w)", "float[N, 24] x", w=normal(24, 64))
    path, narrow = save(model, tmp_path / "model.onnx"), tmp_path / "narrow.onnx"
    data = ["--data", write(tmp_path, GOOD, "t10k-images-idx3-ubyte")]
    command("convert", path, *data, "--to", "fp16", "-o", narrow)
    assert json.loads(command("verify", path, narrow, *data, "--json").stdout)["samples"] == 12
    assert json.loads(command("explain", path, narrow, *data, "--json").stdout)["causes"]
    command("bench", path, *data, "--seconds", "0.01")
