"""Check that each folder of src/ includes only earlier folders, and only its own libraries."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LAYERS = [
    *("base", "formats", "tensor", "kernels", "ir", "ops", "rewrite", "onnx_io"),
    *("runtime", "reference", "samples", "passes", "backends", "analysis", "repairs", "tosa"),
    *("quantize", "integer", "search", "targets", "language", "harness", "api", "report"),
]
# A public header belongs to the layer that implements it.
PUBLIC_HEADERS = {
    **dict.fromkeys(("error", "interruption", "progress"), "base"),
    "dtype": "formats",
    **dict.fromkeys(("shape", "tensor"), "tensor"),
    "port": "ir",
    **dict.fromkeys(("tosa_conformance", "tosa_level"), "tosa"),
    "samples": "samples",
    "idx": "samples",
    "graph_builder": "api",
    "engine": "api",
    **dict.fromkeys(("findings", "metric"), "analysis"),
    "conversion": "analysis",
    "generation": "language",
    **dict.fromkeys(("generator", "convert_language"), "api"),
    "kernel_check": "harness",
    "tosa": "api",
    **dict.fromkeys(("model", "session", "convert", "verify", "explain", "bench", "shards"), "api"),
    **dict.fromkeys(("report", "narrowcast"), "report"),
}
LIBRARIES = {
    "flatbuffers": ["tosa"],
    "hwy": ["tensor", "kernels"],
    "miniz.h": ["samples"],
    "nlohmann": ["tosa", "language", "api", "report"],
    "onnx": ["onnx_io"],
    "zlib.h": ["samples", "tosa"],
}
# The oracle must share no approximation with the fast kernels.
ALLOWED_IN_REFERENCE = "kernels/gemm_f64.h"
INCLUDE = re.compile(r'^#include [<"]([^>"]+)[>"]', re.MULTILINE)


def layer_of(header: str) -> str:
    folder = header.split("/")[0]
    return PUBLIC_HEADERS[Path(header).stem] if folder == "narrowcast" else folder


def faults_of(name: str, header: str) -> Iterator[str]:
    """What is wrong with the file `name`, given from the root, including `header`."""
    top, _, rest = name.partition("/")
    own = layer_of(rest) if top in ("src", "include") else None
    other = layer_of(header)
    if other in LIBRARIES and own not in LIBRARIES[other]:
        yield f"only src/{' and src/'.join(LIBRARIES[other])} may"
    if other not in LAYERS:
        return
    if top != "src" and not header.startswith("narrowcast/"):
        yield "it may see only the public headers"
    if own is not None and LAYERS.index(other) > LAYERS.index(own):
        yield f"{other} comes after {own}"
    if (own, other) == ("reference", "kernels") and header != ALLOWED_IN_REFERENCE:
        yield "the reference must stay independent"


def main() -> int:
    faults = [
        f"src/{folder.name} is not in the list of layers"
        for folder in (ROOT / "src").iterdir()
        if folder.name not in LAYERS
    ]
    for top in ("src", "include", "cli", "python"):
        for path in sorted([*(ROOT / top).rglob("*.h"), *(ROOT / top).rglob("*.cc")]):
            name = path.relative_to(ROOT).as_posix()
            for header in INCLUDE.findall(path.read_text(encoding="utf-8")):
                faults += [f"{name} includes {header}: {why}" for why in faults_of(name, header)]
    print(*faults or ["The layers are in order."], sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
