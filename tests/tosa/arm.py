"""Arm's tosa-tools: its test generator, its reference model and its verifier."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

import tosa_tools.tosa_reference_model
from numpy.typing import NDArray
from tosa_tools.checker.verifier import VerifierLibrary

from tosa_graph import OPERATORS

LIBRARIES = Path(tosa_tools.tosa_reference_model.__file__).parent
MODEL = LIBRARIES.parent / "bin" / "tosa_reference_model"
EXTENSIONS = "bf16 controlflow doubleround dynamic fft fp8e4m3 fp8e5m2 int16 int4 variable"
# Their floats are tested on the specification's data sets only if there are 1,000 results.
DOT_PRODUCTS = "avg_pool2d|conv2d|conv3d|depthwise_conv2d|matmul|reduce_sum|transpose_conv2d"


def generate(folder: Path, seed: int, most: int, version: str) -> None:
    """Writes at most `most` tests for each operator, type and rank."""
    every = "|".join(name.lower() for name in OPERATORS[:75])
    selection = ["--test-selection-criteria", "default", "--maximum-tests", str(most)]
    for part, (operators, options) in enumerate(
        [
            (every, ["--tensor-dim-range", "1,5", "--target-rank", *"0123456"]),
            (
                DOT_PRODUCTS,
                ["--tensor-dim-range", "9,17", "--target-rank", *"345", "--no-special-tests"],
            ),
            ("fft2d|rfft2d", ["--target-shape", "16,8,8", "2,64,16", "70,1,32", "512,2,1"]),
            (every, ["--test-type", "negative"]),
        ]
    ):
        command = [
            *(sys.executable, "-m", "tosa_tools.generator.tosa_verif_build_tests"),
            *("-o", str(folder / str(part)), "--seed", str(seed), "--tosa-version", version),
            *("--filter", f"({operators})$", "--max-resize-output-dim", "32", *options, *selection),
            *("--generate-lib-path", str(LIBRARIES / "libtosa_reference_generate_lib.so")),
            *("--extension", *(f"tosa-ext-{name}" for name in EXTENSIONS.split())),
        ]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


@cache
def _verifier() -> Any:
    return VerifierLibrary(LIBRARIES / "libtosa_reference_verify_lib.so")


def accepts(
    descriptor: dict[str, Any],
    name: str,
    got: NDArray[Any],
    reference: NDArray[Any],
    bounds: NDArray[Any] | None,
) -> bool:
    """Whether an output is within the specification's bounds of the result in precise mode."""
    rules = descriptor["meta"]["compliance"]
    # It describes each refusal on standard error, and many are asked for.
    with Path(os.devnull).open("w") as nowhere:
        kept = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            return bool(_verifier().verify_data(name, rules, got, reference, bounds))
        finally:
            os.dup2(kept, 2)
            os.close(kept)
