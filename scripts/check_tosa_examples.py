"""Check `narrowcast tosa` against the stored results of Arm's examples: FOLDER.

Integers must be equal and floats within 1e-5, in every mode.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

TOLERANCE = 1e-5
MODES = ("--mode=fast", "--mode=strict", "--precise_mode=1")


def difference(descriptor: Path, mode: str) -> tuple[float, float]:
    """The largest difference, and the largest allowed."""
    framework = descriptor.parent.name.removeprefix("flatbuffer-")
    expected = np.load(descriptor.parent.parent / f"{framework}_result.npy")
    with tempfile.TemporaryDirectory() as folder:
        # Variables are written beside the inputs, so these get a folder of their own too.
        fields = json.loads(descriptor.read_text())
        variables = ",".join(f"{folder}/{name}" for name in fields.get("variable_file", []))
        command = [
            "narrowcast",
            "tosa",
            f"--test_desc={descriptor}",
            f"--output_dir={folder}",
            mode,
        ]
        subprocess.run(
            command + ([f"--variable_file={variables}"] if variables else []), check=True
        )
        got = np.load(Path(folder) / fields["ofm_file"][0])
    largest = (
        np.abs(got.astype(np.float64) - expected).max() if got.shape == expected.shape else np.inf
    )
    return float(largest), TOLERANCE if expected.dtype.kind == "f" else 0


def main(folder: Path) -> int:
    descriptors = sorted(folder.glob("*/*/desc.json"))
    failures = 0
    for descriptor in descriptors:
        results = [difference(descriptor, mode) for mode in MODES]
        failures += not all(largest <= allowed for largest, allowed in results)
        print(descriptor.parent.relative_to(folder), *(f"{largest:.1e}" for largest, _ in results))
    print(f"{len(descriptors) - failures} of {len(descriptors)} graphs match in every mode")
    return 1 if failures or not descriptors else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
