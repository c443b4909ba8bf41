"""What a program written for ONNX Runtime sets up its session with."""

import enum
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from narrowcast._errors import Fail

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


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(eq=False)
class SessionOptions:
    """`intra_op_num_threads` is the thread count. The rest tune ONNX Runtime, and do nothing."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    use_deterministic_compute: bool = False
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"SessionOptions has no entry {key!r}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Sizes are bound in each run, so fixing one gains nothing."""

    add_free_dimension_override_by_denotation = add_free_dimension_override_by_name

    def add_initializer(self, *_: object) -> None:
        raise Fail("narrowcast takes weights only from the model, or from the inputs of a run")

    add_external_initializers = add_initializer

    def register_custom_ops_library(self, path: str) -> None:
        raise Fail(f"narrowcast cannot load the custom operators of {path}")


@dataclass(eq=False)
class RunOptions:
    """While `terminate` is set, no run starts. The rest does nothing."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]


def get_available_providers() -> list[str]:
    return [CPU]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """narrowcast keeps no log."""


set_default_logger_verbosity = set_default_logger_severity


def disable_telemetry_events() -> None:
    """narrowcast sends none."""


enable_telemetry_events = disable_telemetry_events


def set_seed(seed: int) -> None:
    """A model's noise follows from the model alone."""


def preload_dlls(*args: object, **kwargs: object) -> None:
    """There is no GPU library to load."""


def warn_of_unmet_wishes(options: Any, providers: Providers | None) -> None:
    names = [entry if isinstance(entry, str) else entry[0] for entry in providers or ()]
    if names and CPU not in names:
        warnings.warn(f"narrowcast has none of {names}, and runs on the CPU", stacklevel=3)
    for name in ("optimized_model_filepath", "enable_profiling"):
        if getattr(options, name, None):
            warnings.warn(f"narrowcast writes no file for {name}", stacklevel=3)
