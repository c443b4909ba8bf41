"""ONNX Runtime's exceptions, which programs that were written for it catch.

Each is a `narrowcast.Error` too.
"""

# ruff: noqa: N818
from narrowcast._core import Error


class Fail(Error):
    pass


class InvalidArgument(Error):
    pass


class NoSuchFile(Error):
    pass


class NoModel(Error):
    pass


class EngineError(Error):
    pass


class RuntimeException(Error):
    pass


class InvalidProtobuf(Error):
    pass


class ModelLoaded(Error):
    pass


class NotImplemented(Error):
    pass


class InvalidGraph(Error):
    pass


class EPFail(Error):
    pass


class LoadError(Fail, InvalidArgument, InvalidGraph, InvalidProtobuf, NotImplemented):
    """A model is refused. ONNX Runtime raises one of these, by the stage at which it notices."""


class RunError(Fail, InvalidArgument, RuntimeException):
    """A run is refused, or fails."""
