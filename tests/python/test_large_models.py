"""External data: where it may lie, and the memory that a large model takes."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import narrowcast
from support import (
    COMMAND,
    assert_close,
    build,
    mlp,
    normal,
    peer,
    relative_error,
    save_samples,
)

FEEDS = {"x": normal(2, 32)}


def save_apart(model, folder):
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights")
    return folder / "model.onnx"


def replace_with_link(path, target):
    target.parent.mkdir(exist_ok=True)
    path.rename(target)
    path.symlink_to(os.path.relpath(target, path.parent))


def test_both_files_may_be_links_as_in_hugging_faces_cache(tmp_path):
    path = save_apart(mlp(), tmp_path / "snapshots/main/onnx")
    replace_with_link(path, tmp_path / "blobs/1a")
    replace_with_link(path.with_name("weights"), tmp_path / "blobs/2b")
    got = narrowcast.InferenceSession(path).run(None, FEEDS)
    assert_close(got, peer(mlp()).run(None, FEEDS))


@pytest.mark.parametrize(
    "location", ["../model2/weights", "{}/model2/weights", "link", "folder/weights", "a/../weights"]
)
def test_data_outside_the_models_folder_is_refused(tmp_path, location):
    path = save_apart(mlp(), tmp_path / "model")
    outside = save_apart(mlp(), tmp_path / "model2").parent
    path.with_name("link").symlink_to(outside / "weights")
    path.with_name("folder").symlink_to(outside)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(tmp_path)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(narrowcast.Error, match="outside the model's folder"):
        narrowcast.InferenceSession(path)


def peak_bytes(*arguments):
    """Of a command, which a small process starts, as a child's peak begins at its parent's."""
    script = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
    return 1024 * int(subprocess.check_output([sys.executable, "-c", script, COMMAND, *arguments]))


@pytest.mark.slow
def test_memory_is_in_proportion_to_the_weights(tmp_path):
    layers, width = 48, 768
    body = " ".join(f"h{i + 1} = Gemm<transB={i % 2}>(h{i}, w{i})" for i in range(layers))
    weights = {f"w{i}": normal(width, width, scale=width**-0.5, seed=i) for i in range(layers)}
    model = build(body, f"float[1, {width}] h0", f"h{layers}", **weights)
    path = save_apart(model, tmp_path / "model")
    data = save_samples([{"h0": x} for x in normal(4, 1, width)], tmp_path / "data")
    size, idle = path.with_name("weights").stat().st_size, peak_bytes("--version")
    for mode in ("fast", "precise"):
        peak = peak_bytes("run", path, "--data", data, "--mode", mode, "-o", tmp_path / mode)
        assert peak - idle < 1.2 * size
    # Not all of int8 fits its budget, so every candidate is fitted and ranked.
    for to in ("fp16", "int8"):
        peak = peak_bytes("convert", path, "--data", data, "--to", to, "-o", tmp_path / "out")
        assert peak - idle < 3 * size


BLOCK = "r{0} = Relu({1}) p{0} = MatMul(r{0}, w) {2} = Add({1}, p{0})"
STATE = "float[2048, 32]"


def in_a_row(blocks):
    body = " ".join(BLOCK.format(i, f"h{i}", f"h{i + 1}") for i in range(blocks))
    return f"{body} y = Neg(h{blocks})"


def in_a_loop(blocks):
    return f"""n = Constant<value = int64 {{{blocks}}}>()
        y = Loop(n, "", h0) <body = b (int64 i, bool c, {STATE} s) => (bool d, {STATE} t) {{
            d = Identity(c) {BLOCK.format("", "s", "t")} }}>"""


def in_a_branch(blocks):
    return f"""top = ReduceMax<keepdims=0>(h0) flag = Cast<to=9>(top) y = If(flag) <
        then_branch = t () => ({STATE} z) {{ {in_a_row(blocks).replace("y =", "z =")} }},
        else_branch = e () => ({STATE} q) {{ q = Neg(h0) }}>"""


@pytest.mark.slow
@pytest.mark.parametrize("arrange", [in_a_row, in_a_loop, in_a_branch])
def test_ranking_takes_no_more_memory_for_more_depth(arrange, tmp_path):
    """The further blocks' results take 170 MB in FP64."""
    data = save_samples([{"h0": normal(2048, 32)}], tmp_path / "data")
    peaks = []
    for blocks in (32, 140):
        model = build(arrange(blocks), f"{STATE} h0", f"{STATE} y", w=normal(32, 32, scale=0.002))
        onnx.save(model, tmp_path / "model.onnx")
        options = "--data", data, "--as", "fp16", "--budget", "50%"
        peaks.append(peak_bytes("explain", tmp_path / "model.onnx", *options))
    assert peaks[1] - peaks[0] < 20e6


@pytest.mark.slow
def test_a_result_over_2_gb_is_written_with_external_data(tmp_path):
    rows, width = 2**21 + 8, 256
    body = "e = Gather(table, ids) y = MatMul(e, w)"
    model = build(body, "int64[3] ids", table=normal(8, width), w=normal(width, 16))
    table = model.graph.initializer[0]
    with (tmp_path / "table").open("wb") as sparse:
        sparse.seek(4 * width * (rows - 8))
        sparse.write(table.raw_data)
    onnx.external_data_helper.set_external_data(table, "table")
    table.ClearField("raw_data")
    table.dims[0] = rows
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())

    samples = [{"ids": ids} for ids in np.random.default_rng(0).integers(rows - 8, rows, (24, 3))]
    result = narrowcast.convert(tmp_path / "model.onnx", samples, to="fp16", keep="Gather")
    path = tmp_path / "narrow.onnx"
    result.save(path)
    [data] = tmp_path.glob("narrow.onnx.*.data")
    try:
        assert data.stat().st_size > 2**31
        onnx.checker.check_model(path)
        expected = normal(8, width)[samples[0]["ids"] % 8] @ normal(width, 16)
        for session in (narrowcast.InferenceSession(path), peer(path)):
            assert relative_error(session.run(None, samples[0])[0], expected) < 2e-3
    finally:
        data.unlink()  # pytest keeps its folders.
