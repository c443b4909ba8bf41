"""Run generated TOSA tests through Arm's reference model and `narrowcast tosa`, and compare.

Each test must get the same status in every mode. Integers must have the same bits, floats must pass
Arm's verifier in fast and strict mode, and precise mode must agree to 1e-12. `verify` must judge
Arm's own floats, and a copy with one moved, as Arm's verifier does, except that it also holds
special values to their operator's table.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import arm
import tosa_cases

Array = NDArray[Any]
COMMAND = shutil.which("narrowcast") or "narrowcast"
PRECISE_TOLERANCE = 1e-12
MODES = {"fast": ["--mode=fast"], "strict": ["--mode=strict"], "precise": ["--precise_mode=1"]}
FRACTION_BITS = {"FP32": 23, "FP16": 10, "BF16": 7, "FP8E4M3": 3, "FP8E5M2": 2}
# The cases in which Arm's model departs from the specification. docs/tosa.md gives the clauses.
KNOWN = {
    "accumulator_VARIABLE_READ",
    "unpredictable_by_zero",
    "unpredictable_cast_nan",
    "unpredictable_conv_bias",
    "unpredictable_mul_i8_shift",
    "unpredictable_mul_negative_shift",
}


class Comparison:
    def __init__(self, descriptor: Path, scratch: Path) -> None:
        self.path = descriptor
        self.scratch = scratch
        self.fields = json.loads(descriptor.read_text())
        self.rules = self.fields.get("meta", {}).get("compliance", {}).get("tensors", {})
        self.files = dict(zip(self.fields["ofm_name"], self.fields["ofm_file"], strict=True))
        self.status = self.run("arm", [arm.MODEL])

    def run(self, label: str, command: list[Any]) -> int:
        shutil.rmtree(self.scratch / label, ignore_errors=True)
        (self.scratch / label).mkdir()
        command += [f"--test_desc={self.path}", f"--output_dir={self.scratch / label}"]
        # With a PATH, Arm's model starts a debugger for each graph in error.
        return subprocess.run(
            command, capture_output=True, env={"PATH": "", "OMP_NUM_THREADS": "1"}
        ).returncode

    def load(self, label: str, name: str, prefix: str = "") -> Any:
        path = self.scratch / label / (prefix + self.files[name])
        return np.load(path) if path.exists() else None

    def differences(self) -> Iterator[str]:
        for mode, flags in MODES.items():
            status = self.run(mode, [COMMAND, "tosa", "--threads=1", *flags])
            if status != self.status:
                yield f"status {status} in {mode} mode; Arm's is {self.status}"
                return
        if self.status != 0:
            return
        if any(self.load("precise", name).dtype == np.float64 for name in self.files):
            self.run("arm_precise", [arm.MODEL, "--precise_mode=1"])
        for name in self.files:
            is_float = self.load("precise", name).dtype == np.float64
            yield from (
                f"{name}: {d}" for d in (self.of_floats if is_float else self.of_bits)(name)
            )
        yield from self.of_verdicts()

    def of_bits(self, name: str) -> Iterator[str]:
        expected = self.load("arm", name)
        for mode in MODES:
            got = self.load(mode, name)
            if got.dtype != expected.dtype or not np.array_equal(got, expected):
                yield f"other bits in {mode} mode"

    def arm_accepts(self, name: str, got: Array) -> bool:
        reference, bounds = (self.load("arm_precise", name, prefix) for prefix in ("", "bounds_"))
        if name not in self.rules:
            return bool(np.array_equal(got, reference, equal_nan=True))
        return arm.accepts(self.fields, name, got, reference, bounds)

    def of_floats(self, name: str) -> Iterator[str]:
        for mode in ("fast", "strict"):
            got = self.load(mode, name)
            if got.dtype != self.load("arm", name).dtype or not self.arm_accepts(name, got):
                yield f"outside the bounds in {mode} mode"
        reference, bounds = (self.load("arm_precise", name, prefix) for prefix in ("", "bounds_"))
        # A sum that cancels is held to the size of its terms.
        is_sum = self.rules.get(name, {}).get("mode") in (
            "DOT_PRODUCT",
            "FP_SPECIAL",
            "MAX_RELATIVE",
        )
        terms = (
            np.abs(np.nan_to_num(reference, posinf=0, neginf=0)).max() if bounds is None else bounds
        )
        if not close(self.load("precise", name), reference, terms if is_sum else 0):
            yield "over 1e-12 away in precise mode"
        if bounds is not None and not close(self.load("precise", name, "bounds_"), bounds, 0):
            yield "another bounds file"

    def of_verdicts(self) -> Iterator[str]:
        yield from self.verdict_on("Arm's outputs", self.scratch / "arm", self.arm_verdict("arm"))
        name = next(iter(self.files))
        rule = self.rules.get(name, {})
        # The specification has no bound for a block, though the generator knows what is in it.
        operator = kind_of(self)[0]
        is_block = operator in ("COND_IF", "WHILE_LOOP")
        if is_block or rule.get("data_type") not in FRACTION_BITS or rule["mode"] == "FP_SPECIAL":
            return
        # RESIZE's bound grows with its largest input. The generator's ignores special values.
        if operator == "RESIZE" and self.path.parent.name.endswith("_fs"):
            return
        shutil.copytree(self.scratch / "strict", self.scratch / "moved", dirs_exist_ok=True)
        array = self.load("strict", name)
        rng = random.Random(self.path.parent.name)
        bits = array.reshape(-1).view(f"u{array.itemsize}")
        bits[rng.randrange(bits.size)] ^= 1 << rng.randrange(FRACTION_BITS[rule["data_type"]])
        np.save(self.scratch / "moved" / self.files[name], array)
        yield from self.verdict_on(
            "a moved element", self.scratch / "moved", self.arm_verdict("moved")
        )

    def arm_verdict(self, label: str) -> bool:
        floats = [name for name in self.files if self.load("precise", name).dtype == np.float64]
        return all(self.arm_accepts(name, self.load(label, name)) for name in floats)

    def verdict_on(self, what: str, folder: Path, expected: bool) -> Iterator[str]:
        graph = self.path.parent / self.fields["tosa_file"]
        command = [
            COMMAND,
            "verify",
            "--threads=1",
            graph,
            "--data",
            self.path,
            "--outputs",
            folder,
        ]
        result = subprocess.run(command, capture_output=True, text=True)
        # Arm's verifier lets pass what only an operator's table rules out.
        is_stricter = result.returncode == 1 and "table of special values" in result.stdout
        if result.returncode != (0 if expected else 1) and not is_stricter:
            said = result.stdout + result.stderr
            yield f"Arm's verifier says {expected} of {what}, and verify:\n{said}"


def close(got: Array | None, expected: Array, scale: Any) -> bool:
    if got is None or got.shape != expected.shape:
        return False
    with np.errstate(invalid="ignore"):
        size = np.fmax(np.abs(expected), scale)
        near = np.isfinite(expected) & (np.abs(got - expected) <= PRECISE_TOLERANCE * size)
    return bool(np.all(near | (got == expected) | (np.isnan(got) & np.isnan(expected))))


def kind_of(comparison: Comparison) -> tuple[str, str]:
    details = comparison.fields.get("test_details", {})
    return details.get("operator", "our own"), ",".join(details.get("output_types", []))


def compare(descriptors: list[Path], scratch: Path) -> int:
    statuses: Counter[int] = Counter()
    kinds = set()
    known = unknown = 0
    for descriptor in descriptors:
        comparison = Comparison(descriptor, scratch)
        statuses[comparison.status] += 1
        kinds.add(kind_of(comparison))
        differences = list(comparison.differences())
        is_known = descriptor.parent.name in KNOWN
        known += is_known and bool(differences)
        unknown += not is_known and bool(differences)
        for difference in differences:
            print(
                f"{'known' if is_known else 'DIFFERS'} {descriptor.parent}: {difference}",
                flush=True,
            )
    agreed = len(descriptors) - known - unknown
    operators = {operator for operator, _ in kinds} - {"our own"}
    print(f"{len(descriptors)} cases: {len(operators)} operators, {len(kinds)} result types")
    print(f"Arm's statuses: {statuses[0]} valid, {statuses[1]} unpredictable, {statuses[2]} error")
    print(f"{agreed} agree, {known} differ as documented, {unknown} differ")
    return 1 if unknown else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--most", type=int, default=2, help="tests of an operator, type and rank")
    parser.add_argument("--chains", type=int, default=50, help="fused int8 chains of each kind")
    parser.add_argument(
        "--sample", type=int, help="compare only this many of the generator's tests"
    )
    parser.add_argument("--version", default="1.0.2", help="of TOSA, for the generator")
    parser.add_argument("--folder", type=Path, help="keep the tests here, or use those that are")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        folder = arguments.folder or scratch / "tests"
        if not folder.exists():
            arm.generate(folder, arguments.seed, arguments.most, arguments.version)
        generated = sorted(folder.rglob("desc.json"))
        if arguments.sample is not None:
            generated = sorted(random.Random(arguments.seed).sample(generated, arguments.sample))
        cases = tosa_cases.all_cases(arguments.chains)
        own = [tosa_cases.save(case.graph, scratch / "own" / case.name) for case in cases]
        return compare(own + generated, scratch)


if __name__ == "__main__":
    sys.exit(main())
