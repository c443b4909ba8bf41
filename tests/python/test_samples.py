"""Each layout of samples, read by `narrowcast run`."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from support import build, command, normal, save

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


LAYOUTS = {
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
