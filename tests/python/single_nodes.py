"""Models of one node, held to ONNX Runtime."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import narrowcast
from support import MODES, as_array, assert_close, peer, run

MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"


@dataclass
class Weight:
    value: object


class Node:
    """Operands are arrays for inputs, `Weight`s for constants, and None where left out."""

    def __init__(self, op, *operands, outputs="y", domain=MICROSOFT, version=17, **attributes):
        names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
        given = [(name, x) for name, x in zip(names, operands, strict=True) if name]
        self.feeds = {name: as_array(x) for name, x in given if not isinstance(x, Weight)}
        self.weights = {name: as_array(x.value) for name, x in given if isinstance(x, Weight)}
        self.node = helper.make_node(op, names, outputs.split(","), domain=domain, **attributes)
        self.version = version

    def model(self, *, sized=True):
        """Unless it is `sized`, only the ranks of its inputs are declared."""
        inputs = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(x.dtype),
                x.shape if sized else [None] * x.ndim,
            )
            for name, x in self.feeds.items()
        ]
        # ONNX Runtime cannot infer the type of MultiHeadAttention's scores.
        outputs = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
            if name == "scores"
            else onnx.ValueInfoProto(name=name)
            for name in self.node.output
            if name
        ]
        weights = [numpy_helper.from_array(x, name) for name, x in self.weights.items()]
        opsets = [helper.make_opsetid("", self.version), helper.make_opsetid(MICROSOFT, 1)]
        opsets += [helper.make_opsetid(ML, 4)] if self.node.domain == ML else []
        graph = helper.make_graph([self.node], "one", inputs, outputs, weights)
        return helper.make_model(graph, ir_version=11, opset_imports=opsets)

    def run(self, mode="fast"):
        return run(self.model(), self.feeds, mode)

    def peer(self):
        return peer(self.model()).run(None, self.feeds)

    def written(self):
        """The file that `convert` writes when it may lose next to nothing."""
        source = self.model(sized=False).SerializeToString()
        with pytest.warns(UserWarning, match="one sample"):
            result = narrowcast.convert(source, [self.feeds], budget=5e-6, goal="size", keep=["*"])
        with tempfile.TemporaryDirectory() as folder:
            result.save(Path(folder, "written.onnx"))
            return onnx.load(Path(folder, "written.onnx"))

    def check(self, expected=None, compare=assert_close):
        expected = self.peer() if expected is None else expected
        for sized in (True, False):
            for mode in MODES:
                compare(run(self.model(sized=sized), self.feeds, mode), expected, mode)

    def check_written(self, compare=assert_close, expected=None):
        model = self.written()
        assert [opset.domain for opset in model.opset_import] == [""]
        assert {node.domain for node in model.graph.node} == {""}
        compare(peer(model).run(None, self.feeds), self.peer() if expected is None else expected)


def int32(values):
    return np.asarray(values, np.int32)


def tables(length, pairs):
    """Cosines and sines for rotary embeddings."""
    angles = np.outer(np.arange(length), 100.0 ** -np.linspace(0, 1, pairs)).astype(np.float32)
    return Weight(np.cos(angles)), Weight(np.sin(angles))
