"""The package's public names."""

import narrowcast.backend as backend
from narrowcast._accuracy import convert, explain, verify
from narrowcast._binding import IOBinding, OrtValue
from narrowcast._builder import GraphBuilder, Quantized, Value
from narrowcast._core import Error, Model, Unpredictable, instruction_sets
from narrowcast._generator import Generation, Generator
from narrowcast._idx import load_idx
from narrowcast._install import install
from narrowcast._options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from narrowcast._ports import NodeArg
from narrowcast._results import (
    Cause,
    Conversion,
    Explanation,
    OutputErrors,
    Repair,
    TradeOff,
    Verdict,
    WideNode,
)
from narrowcast._session import InferenceSession, ModelMetadata
from narrowcast._tosa import Compliance, OutputCompliance, verify_outputs

__all__ = [
    "Cause",
    "Compliance",
    "Conversion",
    "Error",
    "ExecutionMode",
    "Explanation",
    "Generation",
    "Generator",
    "GraphBuilder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "Model",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "OutputCompliance",
    "OutputErrors",
    "Quantized",
    "Repair",
    "RunOptions",
    "SessionOptions",
    "TradeOff",
    "Unpredictable",
    "Value",
    "Verdict",
    "WideNode",
    "backend",
    "convert",
    "explain",
    "get_available_providers",
    "get_device",
    "install",
    "instruction_sets",
    "load_idx",
    "set_default_logger_severity",
    "verify",
    "verify_outputs",
]
