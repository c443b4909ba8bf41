"""Converts a model to both integer targets, and runs the results."""

import ctypes
import json
import subprocess

import numpy as np

import narrowcast
from support import peer

STRICT_C = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
WIDTHS = ("int8", "int16", "even", "odd")


def options_for(model, widths):
    """With "even" or "odd", every third node is kept in 16 bits, so that all widths meet."""
    if widths.startswith("int"):
        return {"to": widths}
    return {"to": "int8", "keep": [n.output[0] for n in model.graph.node[widths == "odd" :: 3]]}


def in_turn(run, samples, names, carry):
    """The results for each sample, with the carried outputs fed back."""
    results, state = [], {}
    for sample in samples:
        results.append(run(sample | state))
        state = {
            carry[name]: y for name, y in zip(names, results[-1], strict=True) if name in carry
        }
    return results


class Firmware:
    """net.c, net.h, net.tosa and net.scales.json in `folder`."""

    def __init__(self, model, samples, folder, **options):
        self.folder, self.carry = folder, options.get("carry", {})
        self.original = peer(model)
        source = model.SerializeToString()
        for target in ("tosa", "c"):
            self.conversion = narrowcast.convert(source, samples, target=target, **options)
            self.conversion.save(folder / f"net.{target}")
        self.scales = json.loads((folder / "net.scales.json").read_text())
        self.names = [port["name"] for port in self.scales["outputs"]]
        self.graph = narrowcast.InferenceSession(folder / "net.tosa")

    def stream(self, run, samples):
        return in_turn(run, samples, self.names, self.carry)

    def codes_of(self, sample):
        codes = {}
        for port in self.scales["inputs"]:
            steps = np.rint(sample[port["name"]].astype(np.float32) / np.float32(port["scale"]))
            limits = np.iinfo(port["type"])
            codes[port["name"]] = np.clip(
                steps + port["zero_point"], limits.min, limits.max
            ).astype(port["type"])
        return codes

    def in_engine(self, codes):
        return self.graph.run(None, codes)

    def on_host(self, *flags):
        """The entry points for values and for codes."""
        path = self.folder / f"net{len(list(self.folder.glob('*.so')))}.so"
        subprocess.run(
            [
                "gcc",
                *STRICT_C,
                *flags,
                "-shared",
                "-fPIC",
                self.folder / "net.c",
                "-o",
                path,
                "-lm",
            ],
            check=True,
        )
        library = ctypes.CDLL(str(path))

        def caller(function, types):
            def call(feeds):
                shapes = (output.shape for output in self.graph.get_outputs())
                results = list(map(np.zeros, shapes, types))
                arrays = [*map(np.ascontiguousarray, feeds.values()), *results]
                function(*(ctypes.c_void_p(array.ctypes.data) for array in arrays))
                return results

            return call

        return (
            caller(library.net_run, [np.float32] * len(self.names)),
            caller(library.net_run_int, [port["type"] for port in self.scales["outputs"]]),
        )


def extreme_codes(firmware, sample, count=6):
    """Over their whole range, and at its ends, where sums are largest."""
    rng = np.random.default_rng(0)
    for i in range(count):
        codes = firmware.codes_of(sample)
        for name, like in codes.items():
            limits = np.iinfo(like.dtype)
            anywhere = rng.integers(limits.min, limits.max, like.shape, like.dtype, True)
            ends = np.where(anywhere > 0 if i % 2 else i > 0, limits.max, limits.min)
            codes[name] = (
                anywhere if i > 3 else np.broadcast_to(ends, like.shape).astype(like.dtype)
            )
        yield codes


def assert_same_bits(got, expected):
    for ours, theirs in zip(got, expected, strict=True):
        for a, b in zip(ours, theirs, strict=True):
            np.testing.assert_array_equal(a, b, strict=True)
