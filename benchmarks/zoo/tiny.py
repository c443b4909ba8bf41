"""Export each of the zoo's architectures, tiny and with random weights, for the tests."""

import argparse
import lzma
import tempfile
from pathlib import Path

import onnx

from zoo import networks


def without_notes(model: onnx.ModelProto) -> onnx.ModelProto:
    """The exporter notes the source line of each node, with its path."""
    graph = model.graph
    for item in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        del item.metadata_props[:]
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(networks.NETWORKS))
    args = parser.parse_args()
    for name in args.names:
        network = networks.NETWORKS[name]
        for exporter in network.exporters:
            with tempfile.TemporaryDirectory() as scratch:
                path = Path(scratch) / "model.onnx"
                networks.export(network, network.random(), exporter, path)
                model = without_notes(onnx.load(path)).SerializeToString()
            (args.folder / f"{name}.{exporter}.onnx.xz").write_bytes(lzma.compress(model))


if __name__ == "__main__":
    main()
