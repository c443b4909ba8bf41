"""Time single tensor operators against ONNX Runtime's, at sizes that real models give them."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import narrowcast
from engines import peer_session

Arrays = dict[str, Any]
RNG = np.random.default_rng(0)


def normal(*shape: int) -> Any:
    return RNG.standard_normal(shape, np.float32)


def boxes(count: int, side: float) -> Any:
    corners = RNG.uniform(0, 0.8 * side, (count, 2))
    return np.hstack([corners, corners + RNG.uniform(1, 0.2 * side, (count, 2))], dtype=np.float32)


def cases() -> Iterator[tuple[str, str, Arrays, Arrays]]:
    """Each one's name, nodes, inputs and constants."""
    top_k = "y, i = TopK(x, k)"
    yield "TopK, 50 of 8 x 50,257", top_k, {"x": normal(8, 50257)}, {"k": np.array([50])}
    yield "TopK, 1,000 of 200,000", top_k, {"x": normal(200_000)}, {"k": np.array([1000])}
    yield (
        "NonMaxSuppression, 8,400 boxes, 80 classes",
        "y = NonMaxSuppression(b, s, n, overlap, least)",
        {"b": boxes(8400, 640)[None], "s": normal(1, 80, 8400)},
        {"n": np.array([100]), "overlap": np.float32(0.5), "least": np.float32(2)},
    )
    rows = RNG.permutation(20_000)[:, None]
    yield (
        "ScatterND, 10,000 rows of 128",
        "y = ScatterND(x, i, u)",
        {"x": normal(20_000, 128), "i": rows[:10_000], "u": normal(10_000, 128)},
        {},
    )
    yield (
        "ScatterElements, add, 20,000 rows of 64",
        's = Shape(u) e = Expand(i, s) y = ScatterElements<reduction="add">(x, e, u)',
        {"x": normal(2000, 64), "i": rows % 2000, "u": normal(20_000, 64)},
        {},
    )
    yield (
        "GridSample, 8 x 32 x 80 x 80 at 1,200 points",
        "y = GridSample(x, g)",
        {"x": normal(8, 32, 80, 80), "g": normal(8, 300, 4, 2) / 2},
        {},
    )
    yield (
        "GridSample, 3 x 512 x 512",
        "y = GridSample(x, g)",
        {"x": normal(1, 3, 512, 512), "g": normal(1, 512, 512, 2) / 2},
        {},
    )
    yield (
        "RoiAlign, 300 regions, 256 channels",
        "y = RoiAlign<output_height=7, output_width=7, sampling_ratio=2>(x, r, b)",
        {"x": normal(1, 256, 100, 100), "r": boxes(300, 100), "b": np.zeros(300, np.int64)},
        {},
    )
    for mode in ("nearest", "linear", "cubic"):
        yield (
            f"Resize, {mode}, 128 x 40 x 40 doubled",
            f'y = Resize<mode="{mode}">(x, "", s)',
            {"x": normal(1, 128, 40, 40)},
            {"s": np.array([1, 1, 2, 2], np.float32)},
        )
    for length in (1024, 1009):
        yield f"DFT, 256 x {length:,}", "y = DFT(x)", {"x": normal(256, length, 2)}, {}
    yield (
        "STFT, 10 s at 16 kHz, frames of 400",
        "y = STFT(x, step, w)",
        {"x": normal(1, 160_000, 1)},
        {"step": np.array(160), "w": np.hanning(400).astype(np.float32)},
    )
    yield (
        "Einsum, 128 x 768 by weights",
        'y = Einsum<equation="btd,dhk->bthk">(x, w)',
        {"x": normal(1, 128, 768)},
        {"w": normal(768, 12, 64)},
    )
    yield (
        "GroupNormalization, 320 x 64 x 64",
        "y = GroupNormalization<num_groups=32>(x, g, g)",
        {"x": normal(1, 320, 64, 64)},
        {"g": normal(320)},
    )


def save_model(nodes: str, feeds: Arrays, constants: Arrays, path: Path) -> None:
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g () => (y) {{{nodes}}}'
    )
    for name, array in feeds.items():
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, element, array.shape))
    for name, array in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    onnx.save(model, path)


def processor_time(session: Any, feeds: Arrays) -> float:
    start = time.thread_time()
    session.run(None, feeds)
    return time.thread_time() - start


def compare(model: Path, feeds: Arrays, rounds: int) -> str:
    sessions = narrowcast.InferenceSession(model, threads=1), peer_session(model, 1)
    got, expected = (session.run(None, feeds)[0] for session in sessions)
    difference = np.linalg.norm(got - expected) / np.linalg.norm(expected)
    times = [[processor_time(session, feeds) for session in sessions] for _ in range(rounds)]
    mine, theirs = 1e3 * np.min(times, axis=0)
    return f"{mine:.2f} | {theirs:.2f} | {theirs / mine:.1f} | {difference:.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    args = parser.parse_args()
    print("| Operator | Ours, ms | Theirs, ms | Ratio | Difference |\n|---|---|---|---|---|")
    with TemporaryDirectory() as folder:
        model = Path(folder, "model.onnx")
        for name, nodes, feeds, constants in cases():
            save_model(nodes, feeds, constants, model)
            print(f"| {name} | {compare(model, feeds, args.rounds)} |", flush=True)


if __name__ == "__main__":
    main()
