"""Each layout of samples, read by `narrowcast run`."""

import io
import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import narrowcast
from support import build, command, normal, peer, save, save_samples

SAMPLES = normal(11, 1, 3, 4)


def each(write):
    def write_all(folder):
        for index, x in enumerate(SAMPLES):
            write(folder / str(index), x)
        return folder

    return write_all


def stacked(name, write):
    def write_all(folder):
        write(folder / name)
        return folder / name

    return write_all


def write_data_set(path, x):
    folder = path.with_name(f"test_data_set_{path.name}")
    folder.mkdir()
    onnx.save_tensor(numpy_helper.from_array(x), folder / "input_0.pb")


def write_version(version):
    def write(path, x):
        with path.with_suffix(".npy").open("wb") as file:
            np.lib.format.write_array(file, x, version)

    return write


def write_zip64(path, x):
    """Sizes, offsets and the directory all take the forms that they have beyond 4 GB."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 1)
        np.savez_compressed(path, label=np.arange(9), x=x)
    assert b"PK\x06\x06" in path.with_suffix(".npz").read_bytes()


def write_with_strays(path, x):
    np.savez(path, x=x)
    np.save(path.with_name("labels.npy"), np.arange(11))
    np.savez(path.with_name("answers.npz"), labels=np.arange(11))
    for name in (f"._{path.name}.npz", ".DS_Store", "Thumbs.db", "notes.txt", "1.npz.bak"):
        path.with_name(name).write_bytes(b"\x00\x05\x16\x07 not an array")
    for name in ("__MACOSX", "old.npz"):
        path.with_name(name).mkdir(exist_ok=True)


def write_named(pattern):
    def write(path, x):
        with path.with_name(pattern.format(path.name)).open("wb") as file:
            np.savez(file, x=x)

    return write


LAYOUTS = {
    "npz without a key": each(np.savez),
    "npz with a pickled label": each(lambda path, x: np.savez(path, x=x, label={"a": 1})),
    "zip64": each(write_zip64),
    "npy version 2": each(write_version((2, 0))),
    "npy version 3": each(write_version((3, 0))),
    "strays": each(write_with_strays),
    "spaces and accents": each(write_named("café n° {}.v2.NPZ")),
    "extra batch axis": each(lambda path, x: np.save(path, x[None])),
    "all at once": each(
        lambda path, x: np.savez_compressed(path, x=np.asfortranarray(x[0], ">f8"), n=3)
    ),
    "npz": each(lambda path, x: np.savez(path, x=x)),
    "npz with labels": each(lambda path, x: np.savez(path, x=x, label="cat")),
    "compressed": each(lambda path, x: np.savez_compressed(path, x=x)),
    "npy": each(np.save),
    "float64": each(lambda path, x: np.save(path, x.astype(np.float64))),
    "big endian": each(lambda path, x: np.save(path, x.astype(">f4"))),
    "fortran order": each(lambda path, x: np.save(path, np.asfortranarray(x))),
    "no batch axis": each(lambda path, x: np.save(path, x[0])),
    "test data sets": each(write_data_set),
    "stacked npz": stacked("all.npz", lambda path: np.savez(path, x=SAMPLES)),
    "stacked npy": stacked("all.npy", lambda path: np.save(path, SAMPLES)),
    "stacked rows": stacked("all.npy", lambda path: np.save(path, SAMPLES[:, 0])),
    "stacked fortran": stacked("all.npy", lambda path: np.save(path, np.asfortranarray(SAMPLES))),
}


@pytest.mark.parametrize("batch", ["1", "n"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(layout, batch, tmp_path):
    model = save(build("y = Neg(x)", f"float[{batch}, 3, 4] x"), tmp_path / "model.onnx")
    (tmp_path / "data").mkdir()
    data = LAYOUTS[layout](tmp_path / "data")
    result = command("run", model, "--data", data, "-o", tmp_path / "out", "--json")
    got = [np.load(path)["y"] for path in json.loads(result.stdout)["files"]]
    np.testing.assert_array_equal(got, -SAMPLES, strict=True)


def echo(declared, array, folder, status=0):
    """What a model with the input `declared` is given, or the complaint."""
    model = save(build("y = Identity(x)", f"{declared} x"), folder / "model.onnx")
    path = folder / "sample.npy"
    path.write_bytes(array) if isinstance(array, bytes) else np.save(path, array)
    result = command("run", model, "--data", path, "-o", folder / "out", status=status)
    return result.stderr if status else np.load(folder / "out" / "sample.npz")["y"]


@pytest.mark.parametrize(
    ("declared", "dtype", "array"),
    [
        ("int64[2]", "i8", np.array([-7, 2**31 - 1], "i4")),
        ("int64[2]", "i8", np.array([0, 2**62 + 1], ">u8")),
        ("int32[2]", "i4", np.array([-(2**31), 5])),
        ("int64[2]", "i8", np.array([True, False])),
        ("int64[2]", "i8", np.ones(2)),
        ("bool[2]", "?", np.array([0, 1])),
        ("float16[3]", "f2", np.array([0.1, np.inf, np.nan])),
    ],
)
def test_a_type_may_differ_if_no_integer_changes(declared, dtype, array, tmp_path):
    got = echo(declared, array, tmp_path)
    np.testing.assert_array_equal(got, array.astype(dtype), strict=True)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("declared", "array", "cause"),
    [
        ("int32[1]", np.array([2**31]), "cannot hold its value 2147483648"),
        ("int64[1]", np.array([2**63], "u8"), "cannot hold"),
        ("uint8[1]", np.array([-1], "i1"), "cannot hold its value -1"),
        ("bool[1]", np.array([2]), "cannot hold its value 2"),
        ("int64[1]", np.array([1.5]), "cannot hold its value 1.5"),
        ("int64[1]", np.array([np.nan]), "cannot hold its value nan"),
        ("int64[1]", np.array([2**24 + 1], "f4"), "may have been rounded"),
        ("float[1]", np.array([1e300]), "cannot hold its value 1e+300"),
        ("float[1]", np.array([255], "u1"), "never scaled"),
        ("float[1]", np.array([1j]), "c16"),
        ("float[1]", np.array(["a"]), "U1"),
        ("float[2]", npy(np.ones(2))[:-1], "truncated"),
        ("float[2]", npy(np.ones(2))[:40], "truncated"),
        ("float[2]", npy(np.ones(2)).replace(b"(2,)", b"(-2)"), "shape"),
        ("float[2]", npy(np.ones(2)).replace(b"NUMPY\x01", b"NUMPY\x04"), "version 4"),
    ],
)
def test_a_refusal_names_the_cause(declared, array, cause, tmp_path):
    message = echo(declared, array, tmp_path, status=2)
    assert "sample.npy" in message
    assert cause in message


def test_a_pickle_is_never_loaded(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "loaded"),)

    assert "pickled" in echo("float[1]", np.array([MakesAFolder()]), tmp_path, status=2)
    assert not (tmp_path / "loaded").exists()


def test_stacks_of_different_lengths_are_refused(tmp_path):
    model = build("y = Add(a, b)", "float[1, 3] a, float[1, 3] b").SerializeToString()
    np.savez(tmp_path / "all.npz", a=normal(5, 3), b=normal(4, 3))
    with pytest.raises(narrowcast.Error, match=r"all\.npz.*5 of 'a', 4 of 'b'"):
        narrowcast.verify(model, samples=tmp_path / "all.npz")


def test_extra_keys_of_a_dict_may_hold_anything():
    model = build("y = Exp(x)", "float[1, 3, 4] x").SerializeToString()
    clean = narrowcast.verify(model, samples=[{"x": x} for x in SAMPLES])
    labelled = [{"x": x[0].tolist(), "label": "cat", "boxes": [[1], [2, 3]]} for x in SAMPLES]
    with pytest.warns(UserWarning, match="left out the samples' 'boxes', 'label'"):
        assert narrowcast.verify(model, samples=labelled).error == clean.error > 0


def test_an_npy_file_that_might_be_a_sample_is_not_guessed_at(tmp_path):
    model = save(build("y = Neg(x)", "float[3] x"), tmp_path / "model.onnx")
    np.savez(tmp_path / "0.npz", x=normal(3))
    np.save(tmp_path / "mean.npy", normal(3))
    result = command("run", model, "--data", tmp_path, "-o", tmp_path / "out", status=2)
    assert "mean.npy could be a sample or not" in result.stderr


def test_stacked_samples_share_a_scalar(tmp_path):
    model = save(build("y = Mul(x, m)", "float[n, 3] x, float m"), tmp_path / "model.onnx")
    np.savez(tmp_path / "all.npz", x=np.ones((5, 1, 3)), m=2.0)
    command("run", model, "--data", tmp_path / "all.npz", "-o", tmp_path / "out")
    assert np.load(tmp_path / "out/004.npz")["y"].tolist() == [[2, 2, 2]]


def test_one_sample_vouches_for_its_series_and_a_stray_does_not(tmp_path):
    model = save(build("y = Neg(x)", "float[3] x"), tmp_path / "model.onnx")
    np.savez(tmp_path / "0.npz", labels=np.arange(9))
    np.savez(tmp_path / "1.npz", x=normal(3))
    result = command("run", model, "--data", tmp_path, "-o", tmp_path / "out")
    assert "wrote 1 .npz" in result.stdout
    np.savez(tmp_path / "2.npz", labels=np.arange(9))
    result = command("run", model, "--data", tmp_path, "-o", tmp_path / "out", status=2)
    assert "2.npz: input 'x' (float32 [3]) is missing" in result.stderr


def run_on(data, declared, folder):
    """The results of Neg, and the warnings."""
    model = save(build("y = Neg(x)", f"float[{declared}] x"), folder / "model.onnx")
    result = command("run", model, "--data", data, "-o", folder / "out", "--json")
    said = "".join(line for line in result.stderr.splitlines() if line.startswith("warning"))
    return [np.load(path)["y"] for path in json.loads(result.stdout)["files"]], said


def test_a_sub_folder_beside_samples_is_named_and_not_read(tmp_path):
    data = save_samples([{"x": x} for x in SAMPLES[:8]], tmp_path / "data")
    (data / "README.md").write_text("Eight samples.")
    assert run_on(data, "1, 3, 4", tmp_path)[1] == ""
    save_samples([{"x": x} for x in SAMPLES[8:]], data / "targets")
    np.save(data / "stack.npy", SAMPLES)
    got, said = run_on(data, "1, 3, 4", tmp_path)
    np.testing.assert_array_equal(got, -SAMPLES[:8])
    assert "'targets'" in said
    assert "'stack.npy'" in said


def test_sub_folders_are_read_and_what_is_left_out_is_named(tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    save_samples([{"x": x} for x in SAMPLES[:8]], data / "day")
    save_samples([{"x": x} for x in SAMPLES[8:]], data / "night")
    save_samples([{"y": SAMPLES[0]}], data / "results")
    (data / "night" / "circle").symlink_to(data)
    (data / "9.npz.gz").write_bytes(b"")
    got, said = run_on(data, "1, 3, 4", tmp_path)
    np.testing.assert_array_equal(got, -SAMPLES)
    assert (tmp_path / "out" / "night_2.npz").exists()
    for name in ("sub-folders 'day'", "'night'", "'results/0.npz'", "'9.npz.gz'"):
        assert name in said


@pytest.mark.parametrize(
    ("declared", "count", "doubt"),
    [
        ("batch_size, 1, 8", 50, ""),
        ("1, 1, 8", 50, ""),
        ("time, 1, 8", 1, "one sequence of 50 steps"),
        ("maxSeqLen, 1, 8", 1, "one sequence of 50 steps"),
        ("frame_count, 1, 8", 1, "one sequence of 50 steps"),
        ("timesteps, 1, 8", 1, "one sequence of 50 steps"),
        ("sequence, 1, 8", 1, "one sequence of 50 steps"),
        ("sequence_count, 1, 8", 50, "read as 50 samples"),
        ("num_sequences, 1, 8", 50, "read as 50 samples"),
        ("timestamps, 1, 8", 50, "read as 50 samples"),
        ("a, batch, 8", 1, "one sequence of 50 steps"),
        ("N, 1, 8", 50, "read as 50 samples"),
        ("?, 1, 8", 50, "read as 50 samples"),
    ],
)
def test_a_file_that_could_be_a_stack_or_a_sequence(declared, count, doubt, tmp_path):
    np.save(tmp_path / "x.npy", normal(50, 1, 8))
    got, said = run_on(tmp_path / "x.npy", declared, tmp_path)
    assert len(got) == count
    np.testing.assert_array_equal(np.concatenate(got), -normal(50, 1, 8))
    assert doubt in said if doubt else not said
    np.save(tmp_path / "x.npy", normal(1, len(got[0]), 1, 8))
    assert run_on(tmp_path / "x.npy", declared, tmp_path)[1] == ""


def test_arrays_appended_to_one_file_are_not_lost(tmp_path):
    assert "several arrays" in echo("float[2]", npy(np.ones(2)) * 2, tmp_path, status=2)


def amplifier():
    inputs = "float[batch, 32] x, float[1] gain"
    return build("a = Mul(x, gain) y = MatMul(a, w)", inputs, gain=[2.0], w=normal(32, 32))


@pytest.mark.parametrize(
    ("arrays", "options", "gains"),
    [
        ({}, [], [2, 2, 2]),
        ({"gain": [5.0]}, [], [5, 5, 5]),
        ({"gain": [3.0, 4.0, 5.0]}, [], [3, 4, 5]),
        ({}, ["--set", "gain=7"], [7, 7, 7]),
    ],
)
def test_a_stack_may_replace_a_default(arrays, options, gains, tmp_path):
    model, x = save(amplifier(), tmp_path / "model.onnx"), normal(3, 1, 32)
    np.savez(tmp_path / "all.npz", x=x, **arrays)
    command("run", model, "--data", tmp_path / "all.npz", "-o", tmp_path, *options)
    got = [np.load(tmp_path / f"00{index}.npz")["y"] for index in range(3)]
    np.testing.assert_allclose(got, np.c_[gains][:, None] * x @ normal(32, 32), atol=1e-4)


def test_a_setting_as_long_as_the_stack_is_not_split(tmp_path):
    x, gains = normal(16, 16), normal(16)
    np.savez(tmp_path / "all.npz", x=x, g=gains)
    for length, status in (("16", 0), ("k", 2)):
        model = build("y = Mul(x, g)", f"float[batch, 16] x, float[{length}] g", g=np.ones(16, "f"))
        path = save(model, tmp_path / "model.onnx")
        done = command(
            "run", path, "--data", tmp_path / "all.npz", "-o", tmp_path / "o", status=status
        )
    assert "as many values as there are samples" in done.stderr
    np.testing.assert_allclose(np.load(tmp_path / "o" / "003.npz")["y"], x[3:4] * gains)


@pytest.mark.parametrize("in_files", [False, True])
def test_a_default_that_some_samples_replace_is_judged_and_kept(in_files, tmp_path):
    samples = [{"x": x} for x in normal(24, 4, 32)]
    for sample in samples[5::2]:
        sample["gain"] = np.float32([9])
    data = save_samples(samples, tmp_path / "data") if in_files else samples
    baked = amplifier()
    del baked.graph.input[1]
    assert not narrowcast.verify(amplifier(), baked, data).within_budget
    result = narrowcast.convert(amplifier(), data, to="int8")
    result.save(tmp_path / "small.onnx")
    for narrowed in (result, tmp_path / "small.onnx"):
        assert narrowcast.verify(amplifier(), narrowed, data).within_budget
        assert narrowcast.explain(amplifier(), narrowed, samples[:2]).within_budget
    assert narrowcast.convert(result, samples[:5], to="fp16").within_budget
    for sample in samples[4:6]:
        expected = sample.get("gain", 2) * sample["x"] @ normal(32, 32)
        (got,) = peer(tmp_path / "small.onnx").run(None, sample)
        assert np.linalg.norm(got - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("verb", ["verify", "convert", "explain --as fp16", "run", "bench"])
def test_a_mistyped_key_in_any_sample_is_named(verb, tmp_path):
    samples = [{"x": x} for x in normal(16, 4, 32)]
    samples[11]["gian"] = np.float32([9])
    model, data = save(amplifier(), tmp_path / "model.onnx"), save_samples(samples, tmp_path / "d")
    more = {
        "convert": ["-o", tmp_path / "o"],
        "run": ["-o", tmp_path / "o"],
        "bench": ["--seconds=0"],
    }
    said = command(*verb.split(), model, "--data", data, *more.get(verb, [])).stderr
    assert "left out the samples' 'gian', as only 'x', 'gain' can be given" in said


def test_temporary_files_go_nowhere_but_to_tmpdir(tmp_path, monkeypatch):
    model = build("y = Neg(x)", "float[1, 65536] x")
    samples = [{"x": x} for x in normal(11, 1, 65536)]
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    with pytest.raises(narrowcast.Error, match=r"scratch/.*TMPDIR"):
        narrowcast.verify(model, samples=samples)
    (tmp_path / "scratch").mkdir()
    assert narrowcast.verify(model, samples=samples).samples == 11


# Samples this large go through a temporary file.
LARGE_STACKS = {
    "npy": lambda file, x: np.save(file, x),
    "big endian": lambda file, x: np.save(file, x.astype(">f4")),
    "npz": lambda file, x: np.savez(file, x=x),
    "compressed": lambda file, x: np.savez_compressed(file, x=x),
}
# A child's ru_maxrss would start at its parent's.
PEAK_MEMORY = """import sys, numpy as np, narrowcast
model, source = sys.argv[1:]
if source.isdigit():
    source = ({"x": np.full((1, 65536), i, np.float32)} for i in range(int(source)))
count = narrowcast.verify(model, samples=source, threads=1).samples
print(count, *(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""


@pytest.mark.parametrize("layout", LARGE_STACKS)
def test_a_large_stack_is_read_rightly(layout, tmp_path):
    model = save(build("y = Neg(x)", "float[1, 65536] x"), tmp_path / "model.onnx")
    stack = normal(11, 1, 65536)
    with (tmp_path / "all").open("wb") as file:
        LARGE_STACKS[layout](file, stack)
    result = command("run", model, "--data", tmp_path / "all", "-o", tmp_path / "out", "--json")
    got = [np.load(path)["y"] for path in json.loads(result.stdout)["files"]]
    np.testing.assert_array_equal(got, -stack, strict=True)


@pytest.mark.parametrize("layout", [*LARGE_STACKS, "generator"])
def test_memory_does_not_grow_with_the_samples(layout, tmp_path):
    model = save(build("y = Neg(x)", "float[1, 65536] x"), tmp_path / "model.onnx")

    def peak_kilobytes(count):
        source = count
        if layout in LARGE_STACKS:
            source = tmp_path / "all"
            with source.open("wb") as file:
                LARGE_STACKS[layout](file, np.ones((count, 1, 65536), np.float32))
        line = [sys.executable, "-c", PEAK_MEMORY, model, str(source)]
        read, peak = map(int, subprocess.check_output(line).split())
        assert read == count
        return peak

    assert peak_kilobytes(176) - peak_kilobytes(16) < 10_000  # The further samples hold 42 MB.


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_damage_inside_a_large_stack_is_found(write, tmp_path):
    model = build("y = Neg(x)", "float[1, 65536] x").SerializeToString()
    write(tmp_path / "all.npz", x=normal(11, 1, 65536))
    file = bytearray((tmp_path / "all.npz").read_bytes())
    file[len(file) // 2] ^= 1
    (tmp_path / "all.npz").write_bytes(file)
    with pytest.raises(narrowcast.Error, match=r"all\.npz: array 'x': it is damaged"):
        narrowcast.verify(model, samples=tmp_path / "all.npz")


def test_a_generator_that_refills_its_array_is_read_once_and_rightly():
    model = build("y = Sub(a, b)", "float[32768] a, float[32768] b").SerializeToString()
    stack, seen = normal(12, 32768), []

    def generate():
        a = np.empty(32768, np.float32)
        for row in stack:
            a[:] = row
            yield {"b": 3 * a, "label": "cat", "a": a}

    def remember(_, reference):
        seen.append(reference["y"])
        return 0

    narrowcast.verify(model, samples=generate(), metric=remember)
    np.testing.assert_allclose(seen[::2], -2 * stack, rtol=1e-6)


def test_a_generator_s_exception_reaches_the_caller():
    def generate():
        yield {"x": normal(3)}
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        narrowcast.verify(build("y = Neg(x)", "float[3] x").SerializeToString(), samples=generate())
