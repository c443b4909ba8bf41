"""The `narrowcast` command: what it prints, writes and exits with."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import narrowcast
from support import (
    COMMAND,
    MODES,
    assert_close,
    build,
    command,
    mlp,
    mlp_samples,
    normal,
    peer,
    save,
    save_samples,
)


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(mlp(), "mlp.onnx")
    save_samples(mlp_samples(), Path("data"))


def call(line, status=0):
    return command(*line.split(), status=status)


def report(line, status=0):
    return json.loads(call(f"{line} --json", status).stdout)


def test_convert_then_verify():
    converted = report("convert mlp.onnx --data data --to int8 --budget 4% -o small.onnx")
    assert converted["within_budget"]
    assert 0 < converted["error"] <= converted["budget"] == 0.04
    assert report("verify mlp.onnx small.onnx --data data --budget 0.04")["within_budget"]
    missed = report("verify mlp.onnx small.onnx --data data --budget 0.01%", status=1)
    assert not missed["within_budget"]
    assert missed["error"] > missed["budget"]


def test_results_go_to_standard_output_and_warnings_to_standard_error():
    result = call("convert mlp.onnx --data data/0.npz --to fp16 -o small.onnx")
    assert "budget" in result.stdout
    assert "too few" in result.stderr
    assert "too few" not in result.stdout


def test_an_infinite_error_is_null():
    save(build("h = Cast<to=10>(x) y = Exp(h)", "float[1] x"), "overflows.onnx")
    np.save("x.npy", np.float32([20]))
    assert report("verify overflows.onnx --data x.npy", status=1)["error"] is None


@pytest.mark.parametrize("mode", MODES)
def test_run(mode):
    call(f"run mlp.onnx --data data -o out --mode {mode} --threads 1")
    theirs = peer(mlp())
    for index, sample in enumerate(mlp_samples()):
        assert_close([np.load(f"out/{index}.npz")["y"]], theirs.run(None, sample), mode)


def test_output_names_may_start_with_a_slash():
    save(build('"/head/out" = Neg(x)', "float[4, 32] x", '"/head/out"'), "slash.onnx")
    call("run slash.onnx --data data -o out")
    np.testing.assert_array_equal(np.load("out/0.npz")["/head/out"], -mlp_samples()[0]["x"])


def test_bench():
    result = report("bench mlp.onnx --size batch 3 --seconds 0.01 --threads 1 --profile")
    assert result["inputs"][0]["shape"] == [3, 32]
    assert result["threads"] == 1
    assert {node["limit"] for node in result["profile"]} <= {"compute", "memory"}
    assert min(node["share_of_limit"] for node in result["profile"]) > 0
    assert report("bench mlp.onnx --data data --seconds 0.01")["inputs"][0]["shape"] == [4, 32]


def test_a_profile_marks_the_nodes_on_reference_kernels():
    body = "product = MatMul(x, w) view = Transpose(product) y = Det(view)"
    save(build(body, "float[8, 8] x", w=np.eye(8, dtype=np.float32)), "det.onnx")
    profile = report("bench det.onnx --seconds 0 --profile")["profile"]
    marked = [node["node"] for node in profile if node["reference_kernel"]]
    assert len(profile) == 3
    assert len(marked) == 1
    assert "Det" in marked[0]
    lines = call("bench det.onnx --seconds 0 --profile").stdout.splitlines()
    assert ["Det" in line for line in lines if "[reference kernel]" in line] == [True]


def test_the_command_runs_in_process_without_numpy():
    script = """import sys
from narrowcast.__main__ import main
try:
    main()
except SystemExit as stop:
    print(stop.code, "numpy" in sys.modules, file=sys.stderr)"""
    done = subprocess.run([sys.executable, "-c", script, "show", "mlp.onnx"], capture_output=True)
    assert done.stderr == b"0 False\n"
    assert b"Gemm" in done.stdout


def test_a_closed_pipe_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([COMMAND, "operators"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, b"")


def test_a_path_need_not_be_utf8():
    Path("mlp.onnx").rename(os.fsdecode(b"caf\xe9.onnx"))
    assert b"Gemm" in subprocess.check_output([COMMAND, "show", b"caf\xe9.onnx"])


def test_show():
    summary = report("show mlp.onnx")
    assert summary["inputs"] == [{"name": "x", "type": "float32", "shape": ["batch", 32]}]
    assert summary["operators"] == {"Add": 1, "Gemm": 1, "MatMul": 1, "Relu": 1}
    assert summary["bytes"] == Path("mlp.onnx").stat().st_size
    assert "Gemm" in call("show mlp.onnx").stdout


def test_version_and_operators():
    assert narrowcast.__version__ in call("--version").stdout
    assert report("operators")["operators"] == call("operators").stdout.split()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "command --help"),
        ("show absent.onnx", "absent.onnx"),
        ("show data/0.npz", "0.npz ONNX"),
        ("show empty.onnx", "empty.onnx ONNX"),
        ("show cut.onnx", "cut.onnx ONNX"),
        ("run text.onnx --data data -o out", "text.onnx StringConcat words supported"),
        ("verify mlp.onnx --data absent", "absent"),
        ("verify mlp.onnx --data data --budget lots", "lots 1%"),
        ("run mlp.onnx --data data -o out --mode quick", "quick strict"),
        ("convert mlp.onnx -o out.onnx", "--data"),
        ("convert mlp.onnx --data data --to int3 -o out.onnx", "int3 int8"),
        ("convert mlp.onnx --data data -o absent/out.onnx", "absent"),
        ("convert mlp.onnx --data data -o mlp.onnx", "original"),
        ("convert mlp.onnx --data data -o same --report ./same", "-o --report"),
        ("convert mlp.onnx --data data --goal beauty -o out.onnx", "beauty size"),
        ("explain mlp.onnx --data data", "--as"),
        ("explain mlp.onnx mlp.onnx --as fp16 --data data", "--as"),
        ("explain mlp.onnx --as auto --data data", "auto"),
        ("verify mlp.onnx --data data --carry y", "OUTPUT=INPUT"),
        ("verify mlp.onnx --data data --carry z=x", "'z'"),
        ("verify mlp.onnx --data data --carry y=x", "'x' carried"),
        ("verify mlp.onnx --data data --set x=much", "much NUMBER"),
        ("verify mlp.onnx --data data --set rate=1", "'rate'"),
    ],
)
def test_bad_input_is_named(line, words):
    Path("empty.onnx").touch()
    Path("cut.onnx").write_bytes(Path("mlp.onnx").read_bytes()[:5000])
    save(build("words = StringConcat(x, x)", "string[2] x", "words", opset=20), "text.onnx")
    result = call(line, status=2)
    assert not result.stdout
    assert [word for word in words.split() if word not in result.stderr] == []


@pytest.mark.parametrize("verb", ["convert -o out", "verify", "run -o out"])
@pytest.mark.parametrize(
    ("sample", "found"),
    [
        ({"image": normal(4, 32)}, "image"),
        ({"x": np.ones((4, 32), np.uint8)}, "uint8"),
        ({"x": normal(4, 31)}, "31"),
    ],
    ids=["name", "type", "shape"],
)
def test_bad_sample_is_named(verb, sample, found):
    np.savez("data/7.npz", **sample)
    message = call(f"{verb} mlp.onnx --data data", status=2).stderr
    assert [word for word in ("7.npz", "'x'", "float32", "32]", found) if word not in message] == []


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("convert mlp.onnx --data data --to int8 --budget 1e-5 -o out/0.npz", 1),
        ("convert mlp.onnx --data spoilt -o out/0.npz", 2),
        ("run mlp.onnx --data spoilt -o out", 2),
    ],
)
def test_failure_leaves_the_output_as_it_was(line, status):
    save_samples([*mlp_samples(), {"x": normal(4, 31)}], Path("spoilt"))
    Path("out").mkdir()
    Path("out/0.npz").write_bytes(b"old")
    call(line, status)
    assert {path.name: path.read_bytes() for path in Path("out").iterdir()} == {"0.npz": b"old"}


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("show odd.onnx", 0),
        ("show odd.onnx --graph", 0),
        ("bench odd.onnx --seconds 0.01 --profile", 0),
        ("verify odd.onnx --data x.npy", 0),
        ("convert odd.onnx --data x.npy --to fp16 -o out.onnx", 0),
        ("run odd.onnx --data data -o out", 2),
    ],
)
def test_control_characters_do_not_reach_the_terminal(line, status):
    body = "m_AAAA = MatMul(x_AAAA, w_AAAA) y_AAAA = Mul(m_AAAA, big)"
    model = build(body, "float[n_AAAA, 32] x_AAAA", "y_AAAA", w_AAAA=normal(32, 32), big=1e6)
    save(onnx.load_from_string(model.SerializeToString().replace(b"AAAA", b"\x1b[J\a")), "odd.onnx")
    np.save("x.npy", normal(20, 32))
    result = call(line, status)
    assert not set(result.stdout + result.stderr) & set("\x1b\a")


def test_explain():
    result = report("explain mlp.onnx --as int4 --data data --budget 1% --report why.html", 1)
    assert {(cause["tensor"], cause["op"], cause["cause"]) for cause in result["causes"]} == {
        ("h", "Gemm", "rounding"),
        ("m", "MatMul", "rounding"),
    }
    shares = [cause["share"] for cause in result["causes"]]
    assert shares == sorted(shares, reverse=True)
    assert sum(shares) == pytest.approx(1)
    assert "MatMul" in Path("why.html").read_text()


def test_convert_with_every_choice_and_a_report():
    choices = "--to int8 --weights-only --keep m --keep y --metric top1 --budget 20%"
    result = report(f"convert mlp.onnx --data data {choices} -o small.onnx --report why.html")
    assert result["narrow_share"] == 0
    assert "it is pinned" in Path("why.html").read_text()
    assert report("explain mlp.onnx small.onnx --data data")["causes"][0]["tensor"] == "h"


@pytest.mark.parametrize("target", ["big.onnx", "weights.bin", "./data/3.npz", "link"])
@pytest.mark.parametrize(
    "verb",
    ["convert --to fp16 -o", "convert --to fp16 -o out --report", "explain --as fp16 --report"],
)
def test_what_was_read_is_never_overwritten(verb, target):
    onnx.save(mlp(), "big.onnx", save_as_external_data=True, location="weights.bin")
    Path("link").symlink_to("weights.bin")
    before = Path(target).read_bytes()
    call(f"{verb} {target} big.onnx --data data", status=2)
    assert Path(target).read_bytes() == before
    assert not Path("out").exists()


@pytest.mark.parametrize("target", ["mlp.onnx", "data/3.npz"])
@pytest.mark.parametrize(
    "write",
    [
        lambda: narrowcast.convert("mlp.onnx", "data", to="fp16").save,
        lambda: narrowcast.explain("mlp.onnx", samples="data", as_format="fp16").save_report,
    ],
    ids=["save", "save_report"],
)
def test_python_does_not_overwrite_them_either(write, target):
    with pytest.raises(narrowcast.Error, match=target):
        write()(target)
