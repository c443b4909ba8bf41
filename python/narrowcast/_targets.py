"""The engines that `convert --for` and `verify --for` measure in."""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

from narrowcast._core import Error, Model
from narrowcast._engine import CoreEngine, Run, on_tensors
from narrowcast._install import is_installed
from narrowcast._telemetry import no_telemetry
from narrowcast._workspace import Workspace

Load = Callable[[bytes | str], Run]


def _library(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = name.replace("_", "-")
        raise Error(f"this target needs {name} ({error}): pip install {package}") from None


@contextlib.contextmanager
def _as_own_errors() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # ONNX Runtime's have no other common base.
        raise Error(" ".join(str(error).split())) from None


def _engine(name: str, load: Load) -> CoreEngine:
    def load_model(model: Model) -> Run:
        with contextlib.ExitStack() as stack:
            file: bytes | str
            try:
                file = model.to_bytes()
            except Error:  # It is over 2 GB.
                model.save(file := str(stack.enter_context(Workspace()).path / "model.onnx"))
            with _as_own_errors(), no_telemetry():
                return _as_own_errors()(load(file))

    return on_tensors(name, load_model)


def _onnxruntime() -> ModuleType:
    if is_installed():
        raise Error("ONNX Runtime cannot be measured after narrowcast.install(), which replaces it")
    return _library("onnxruntime")


def _session_options(ort: ModuleType, threads: int) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Or its threads would go on spinning while the next session is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def _in_onnxruntime(threads: int) -> list[CoreEngine]:
    ort = _onnxruntime()

    def load(file: bytes | str) -> Run:
        options = _session_options(ort, threads)
        return partial(ort.InferenceSession(file, options, ["CPUExecutionProvider"]).run, None)

    return [_engine(f"ONNX Runtime {ort.__version__}", load)]


def _in_openvino(threads: int) -> list[CoreEngine]:
    """As it comes, which is in 16 bits on some processors, and then in fp32 as on the others."""
    openvino = _library("openvino")
    core = openvino.Core()

    def load(precision: Any, file: bytes | str) -> Run:
        settings = {
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": precision,
            "ENABLE_CPU_PINNING": False,
        }
        compiled = core.compile_model(core.read_model(file), "CPU", settings)
        read = {name for port in compiled.inputs for name in port.get_names()}
        return lambda feeds: compiled({n: x for n, x in feeds.items() if n in read}).to_tuple()

    usual = core.get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
    name = f"OpenVINO {openvino.__version__.partition('-')[0]}"
    return [
        _engine(f"{name} with INFERENCE_PRECISION_HINT={precision}", partial(load, precision))
        for precision in dict.fromkeys((usual, "f32"))
    ]


def _in_qnn_emulator(threads: int) -> list[CoreEngine]:
    """A Snapdragon X Elite. It refuses a model of which any node would be left to the CPU."""
    ort, qnn = _onnxruntime(), _library("onnxruntime_qnn")

    def devices() -> list[Any]:
        return [device for device in ort.get_ep_devices() if device.ep_name == qnn.get_ep_name()]

    if not devices():
        ort.register_execution_provider_library(qnn.get_ep_name(), qnn.get_library_path())

    def load(file: bytes | str) -> Run:
        options = _session_options(ort, threads)
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        settings = {
            "backend_path": qnn.get_qnn_htp_path(),
            "soc_model": "60",
            "htp_arch": "73",
            "offload_graph_io_quantization": "0",
        }
        options.add_provider_for_devices(devices()[:1], settings)
        return partial(ort.InferenceSession(file, options, enable_fallback=False).run, None)

    return [_engine("QNN", load)]


def engines_for(target: str, threads: int) -> list[CoreEngine]:
    starts = {"onnxruntime": _in_onnxruntime, "openvino": _in_openvino, "qnn": _in_qnn_emulator}
    if target == "narrowcast":
        return []
    if target not in starts:
        raise Error(f"narrowcast cannot run {target}; expected one of {', '.join(starts)}")
    with no_telemetry():
        return starts[target](threads)
