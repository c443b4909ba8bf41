#!/usr/bin/env python3
"""Prints docs/operators.md, from what the installed narrowcast accepts.

python scripts/operators_page.py > docs/operators.md
"""

import subprocess
import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path

import onnx
from onnx import helper

from narrowcast import backend

MICROSOFT = "com.microsoft."
ML = "ai.onnx.ml."


def accepts(element: int, opset: int) -> bool:
    """Whether a model that only returns its input is read."""
    port = helper.make_tensor_value_info("x", element, [1])
    graph = helper.make_graph([], "probe", [port], [port])
    return backend.is_compatible(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    )


def listed(names: Iterable[str]) -> str:
    return textwrap.fill(", ".join(f"`{name}`" for name in names), 100)


def page() -> str:
    command = Path(sys.executable).with_name("narrowcast")
    supported = set(subprocess.check_output([command, "operators"], text=True).split())
    newest = max(opset for opset in range(1, 100) if accepts(onnx.TensorProto.FLOAT, opset))
    standard = {
        schema.name
        for schema in onnx.defs.get_all_schemas_with_history()
        if schema.domain == "" and schema.since_version <= newest
    }
    own, ml = (
        sorted(name.removeprefix(domain) for name in supported if name.startswith(domain))
        for domain in (MICROSOFT, ML)
    )
    unofficial = sorted(name for name in supported - standard if "." not in name)
    types = {
        name.lower(): accepts(number, newest)
        for name, number in onnx.TensorProto.DataType.items()
        if number != onnx.TensorProto.UNDEFINED
    }
    return f"""# Operators and types

`scripts/operators_page.py` writes this page. [Models](models.md) covers old opsets, sequences,
functions and conformance.

## ONNX's default domain

{len(standard & supported)} of its {len(standard)} operators, up to opset {newest}:

{listed(sorted(standard & supported))}

Refused by name, as are the training and preview domains:

{listed(sorted(standard - supported))}

Not in the standard, but in this domain for ONNX Runtime:

{listed(unofficial)}

## scikit-learn's operators

{len(ml)} operators of `ai.onnx.ml`, for [networks and linear models](models.md#scikit-learn):

{listed(ml)}

## ONNX Runtime's operators

{len(own)} operators of `com.microsoft`, in [these forms](transformers.md#onnx-runtimes-operators):

{listed(own)}

## Element types

{listed(name for name, accepted in types.items() if accepted)}

Refused: {listed(name for name, accepted in types.items() if not accepted)}.
"""


if __name__ == "__main__":
    sys.stdout.write(page())
