"""The integer targets beside other people's tools: qemu's Cortex-M4, Arm's TOSA model and Vela.

`scripts/test_slow devices` installs those. MORE_MODELS may name folders, each with model.onnx and
the samples calib/ and eval/.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from device_networks import NETWORKS
from device_support import WIDTHS, Firmware, assert_same_bits, extreme_codes, options_for

ROOT = Path(__file__).parents[2]
MORE = os.environ.get("MORE_MODELS", "").split()
MAIN = """
#include <stdio.h>
#include "net.h"
%(arrays)s
int main(void) {
  FILE* in = fopen("input.bin", "rb");
  FILE* out = fopen("output.bin", "wb");
  while (%(reads)s) {
    net_run_int(%(arguments)s);
    %(writes)s
  }
  return fclose(out);
}
"""


def on_board(firmware, samples, *flags):
    like = [*samples[0].values(), *firmware.in_engine(samples[0])]
    names = [f"port_{i}" for i in range(len(like))]
    inputs, outputs = names[: len(samples[0])], names[len(samples[0]) :]
    parts = {
        "arrays": "\n".join(
            f"{x.dtype}_t {n}[{x.size}];" for n, x in zip(names, like, strict=True)
        ),
        "reads": " && ".join(f"fread({n}, sizeof {n}, 1, in)" for n in inputs),
        "arguments": ", ".join(names),
        "writes": " ".join(f"fwrite({n}, sizeof {n}, 1, out);" for n in outputs),
    }
    folder = firmware.folder
    (folder / "main.c").write_text(MAIN % parts)
    (folder / "input.bin").write_bytes(b"".join(x.tobytes() for s in samples for x in s.values()))
    subprocess.run(
        [ROOT / "examples/cortex_m4/run", folder, folder / "main.c", *flags],
        check=True,
        timeout=300,
    )
    with (folder / "output.bin").open("rb") as file:
        return [
            [np.fromfile(file, y.dtype, y.size).reshape(y.shape) for y in like[len(inputs) :]]
            for _ in samples
        ]


def in_arms_model(firmware, codes):
    folder, outputs = firmware.folder, [f"y{i}.npy" for i in range(len(firmware.names))]
    for i, array in enumerate(codes.values()):
        np.save(folder / f"x{i}.npy", array)
    test = {
        "tosa_file": "net.tosa",
        "ifm_name": list(codes),
        "ifm_file": [f"x{i}.npy" for i in range(len(codes))],
        "ofm_name": firmware.names,
        "ofm_file": outputs,
    }
    (folder / "desc.json").write_text(json.dumps(test))
    subprocess.run(
        [os.environ["TOSA_REFERENCE_MODEL"], f"--test_desc={folder / 'desc.json'}"],
        check=True,
        env={"PATH": ""},
    )
    return [np.load(folder / name) for name in outputs]


def assert_all_agree(firmware, samples, *flags):
    on_codes = firmware.on_host("-O2")[1]
    codes = [*map(firmware.codes_of, samples), *extreme_codes(firmware, samples[0])]
    # A stream's states are the engine's. The others give the same, or the test fails there.
    fed = []
    expected = firmware.stream(lambda x: fed.append(x) or firmware.in_engine(x), codes)
    assert_same_bits(map(on_codes, fed), expected)
    assert_same_bits(on_board(firmware, fed, *flags), expected)
    assert_same_bits((in_arms_model(firmware, x) for x in fed), expected)


def assert_all_on_npu(firmware, npu):
    words = [os.environ["VELA"], "net.tosa", "--accelerator-config", npu, "--show-cpu-operations"]
    done = subprocess.run(words, cwd=firmware.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"CPU operators = 0 ", done.stdout), done.stdout


def converted(name, widths, folder):
    network = NETWORKS[name]
    options = options_for(network.model, widths)
    return Firmware(
        network.model, network.samples(), folder, budget=0.1, carry=network.carry, **options
    )


@pytest.mark.parametrize("widths", WIDTHS)
@pytest.mark.parametrize("name", NETWORKS)
def test_all_give_the_same_bits(name, widths, tmp_path):
    assert_all_agree(converted(name, widths, tmp_path), NETWORKS[name].samples(8, seed=1))


@pytest.mark.parametrize(
    "flags",
    [
        "-O0",
        "-Og",
        "-Os",
        "-O3 -fno-omit-frame-pointer -ffixed-r9",
        "-mcpu=cortex-m3",
        "-ffreestanding",
    ],
)
def test_any_compiler_settings_give_the_same_bits(flags, tmp_path):
    samples = NETWORKS["mobile"].samples(2, seed=1)
    assert_all_agree(converted("mobile", "odd", tmp_path), samples, *flags.split())


@pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u85-256"])
@pytest.mark.parametrize("widths", WIDTHS)
@pytest.mark.parametrize("name", NETWORKS)
def test_vela_leaves_nothing_to_the_cpu(name, widths, npu, tmp_path):
    assert_all_on_npu(converted(name, widths, tmp_path), npu)


@pytest.mark.parametrize("case", MORE)
def test_a_published_model(case, tmp_path):
    folder = Path(case)
    firmware = Firmware(onnx.load(folder / "model.onnx"), folder / "calib", tmp_path, budget=0.1)
    assert_all_agree(firmware, [dict(np.load(path)) for path in sorted(folder.glob("*/*.npz"))])
    for npu in ("ethos-u55-128", "ethos-u65-256", "ethos-u85-256"):
        assert_all_on_npu(firmware, npu)


def test_the_example_classifies(tmp_path):
    firmware, samples = converted("residual", "int8", tmp_path), NETWORKS["residual"].samples(3)
    np.stack([sample["x"] for sample in samples]).tofile(tmp_path / "input.bin")
    done = subprocess.run(
        [ROOT / "examples/cortex_m4/run", tmp_path], capture_output=True, text=True, check=True
    )
    classes = [firmware.original.run(None, sample)[0].argmax() for sample in samples]
    assert list(map(int, re.findall(r"class (\d+), in [1-9]\d+ instr", done.stdout))) == classes
