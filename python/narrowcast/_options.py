"""What a program written for ONNX Runtime sets up its session with."""

import enum
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

CPU = "CPUExecutionProvider"
Providers = Sequence[str | tuple[str, Any]]


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """`intra_op_num_threads` is the thread count. The rest tune ONNX Runtime, and do nothing."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    log_severity_level: int = -1

    def add_session_config_entry(self, key: str, value: str) -> None:
        pass


@dataclass
class RunOptions:
    log_severity_level: int = -1


def get_available_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """narrowcast keeps no log."""


def warn_of_unmet_wishes(options: Any, providers: Providers | None) -> None:
    names = [entry if isinstance(entry, str) else entry[0] for entry in providers or ()]
    if names and CPU not in names:
        warnings.warn(f"narrowcast has none of {names}, and runs on the CPU", stacklevel=3)
    for name in ("optimized_model_filepath", "enable_profiling"):
        if getattr(options, name, None):
            warnings.warn(f"narrowcast writes no file for {name}", stacklevel=3)
