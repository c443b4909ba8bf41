"""Run neural networks in 16 and 8 bits, fast, and see what that costs."""

from narrowcast import _core
from narrowcast._accuracy import Conversion, Verdict, WideNode, convert, verify
from narrowcast._core import Error
from narrowcast._session import InferenceSession, NodeArg

__version__: str = _core.version
__all__ = [
    "Conversion",
    "Error",
    "InferenceSession",
    "NodeArg",
    "Verdict",
    "WideNode",
    "convert",
    "verify",
]
