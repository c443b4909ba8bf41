"""Run neural networks in 16, 8 and 4 bits, fast, and see what that costs."""

from narrowcast import _core, backend
from narrowcast._accuracy import convert, explain, verify
from narrowcast._builder import GraphBuilder, Quantized, Value
from narrowcast._core import Error, Model, Unpredictable, instruction_sets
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
from narrowcast._tosa import Compliance, OutputCompliance, verify_outputs

__version__: str = _core.version
__all__ = [
    "Cause",
    "Compliance",
    "Conversion",
    "Error",
    "Explanation",
    "GraphBuilder",
    "InferenceSession",
    "Model",
    "NodeArg",
    "OutputCompliance",
    "OutputErrors",
    "Quantized",
    "Repair",
    "Unpredictable",
    "Value",
    "Verdict",
    "WideNode",
    "backend",
    "convert",
    "explain",
    "instruction_sets",
    "load_idx",
    "verify",
    "verify_outputs",
]
