"""Standing in for the `onnxruntime` package."""

import importlib.machinery
import importlib.util
import sys
import warnings
from pathlib import Path
from types import ModuleType

from narrowcast import _binding, _core, _errors, _options, _ports, _session

_NAME = "onnxruntime"
# The release whose interface this follows. Libraries compare it with the least that they need.
_VERSION = "1.32.0"


def _public_names(*modules: ModuleType) -> dict[str, object]:
    return {
        name: value
        for module in modules
        for name, value in vars(module).items()
        if getattr(value, "__module__", None) == module.__name__ and not name.startswith("_")
    }


def _add_module(name: str, names: dict[str, object], folders: list[str] | None = None) -> None:
    spec = importlib.machinery.ModuleSpec(name, None)
    spec.submodule_search_locations = folders
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    vars(module).update(names)
    parent, _, own = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], own, module)


def is_installed() -> bool:
    return getattr(sys.modules.get(_NAME), "InferenceSession", None) is _session.InferenceSession


def install() -> None:
    """Make `import onnxruntime` give narrowcast, in this process.

    Call it before importing a library that uses ONNX Runtime.
    """
    if is_installed():
        return
    if sys.modules.get(_NAME) is not None:
        warnings.warn(
            "onnxruntime was imported before install(), and whatever imported it goes on using it",
            stacklevel=2,
        )
    for name in [name for name in sys.modules if name.partition(".")[0] == _NAME]:
        del sys.modules[name]
    # Its tools in plain Python, such as onnxruntime.quantization, are still found where they are.
    real = importlib.util.find_spec(_NAME)
    folders = list(real.submodule_search_locations or ()) if real else []
    names = _public_names(_binding, _options, _ports, _session) | {
        "SessionIOBinding": _binding.IOBinding,
        "get_version_string": lambda: _VERSION,
        "get_build_info": lambda: f"narrowcast {_core.version}",
    }
    origin = Path(folders[0], "__init__.py") if folders else __file__
    _add_module(_NAME, names | {"__version__": _VERSION, "__file__": str(origin)}, folders)
    _add_module(f"{_NAME}.capi", {}, [])
    for part in ("_pybind_state", "onnxruntime_pybind11_state", "onnxruntime_inference_collection"):
        _add_module(f"{_NAME}.capi.{part}", names | _public_names(_errors))
