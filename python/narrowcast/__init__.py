"""Run neural networks in 16, 8 and 4 bits, fast, and see what that costs."""

from narrowcast import _core, backend
from narrowcast._accuracy import convert, explain, verify
from narrowcast._builder import GraphBuilder, Quantized, Value
from narrowcast._core import Error, Model, instruction_sets
from narrowcast._idx import load_idx
from narrowcast._results import (
    Cause,
    Conversion,
    Explanation,
    OutputErrors,
    Repair,
    Verdict,
    WideNode,
)
from narrowcast._session import InferenceSession, NodeArg

__version__: str = _core.version
__all__ = [
    "Cause",
    "Conversion",
    "Error",
    "Explanation",
    "GraphBuilder",
    "InferenceSession",
    "Model",
    "NodeArg",
    "OutputErrors",
    "Quantized",
    "Repair",
    "Value",
    "Verdict",
    "WideNode",
    "backend",
    "convert",
    "explain",
    "instruction_sets",
    "load_idx",
    "verify",
]
