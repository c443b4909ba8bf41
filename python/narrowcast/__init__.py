"""Run neural networks in 16, 8 and 4 bits, fast, and see what that costs."""

from narrowcast import _core, backend
from narrowcast._accuracy import convert, explain, verify
from narrowcast._core import Error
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
    "InferenceSession",
    "NodeArg",
    "OutputErrors",
    "Repair",
    "Verdict",
    "WideNode",
    "backend",
    "convert",
    "explain",
    "verify",
]
