"""Narrowing a model, and measuring what that cost."""

import json
import math
import warnings
from dataclasses import dataclass
from typing import Literal

from narrowcast import _core
from narrowcast._arguments import ModelSource, Path, SampleSource, to_budget, to_model, to_samples


def _error(value: float | None) -> float:
    return math.inf if value is None else value


@dataclass(frozen=True)
class WideNode:
    """A node whose arithmetic was not narrowed. `share` is of the model's multiply-adds."""

    name: str
    op: str
    reason: str
    narrow_weights: bool
    share: float


class _Result:
    def __init__(self, result: _core.Conversion | _core.Verdict) -> None:
        self._text = result.text()
        self._fields = json.loads(result.json())
        self.error: float = _error(self._fields["error"])
        self.strict_error: float = _error(self._fields["strict_error"])
        self.fast_error: float = _error(self._fields["fast_error"])
        self.budget: float = self._fields["budget"]
        self.within_budget: bool = self._fields["within_budget"]

    def __repr__(self) -> str:
        return self._text.rstrip()


class Verdict(_Result):
    """The result of `verify`. Printing it gives the command's summary."""

    def __init__(self, result: _core.Verdict) -> None:
        super().__init__(result)
        self.samples: int = self._fields["samples"]
        self.output_errors: dict[str, float] = {
            name: _error(output["error"]) for name, output in self._fields["outputs"].items()
        }


class Conversion(_Result):
    """The result of `convert`. Unless it is `within_budget`, `failure` says why it has no model."""

    def __init__(self, result: _core.Conversion) -> None:
        super().__init__(result)
        self._result = result
        fields = self._fields
        self.failure: str | None = fields.get("failure")
        self.format: str | None = fields.get("format")
        self.bytes_before: int | None = fields.get("bytes_before")
        self.bytes_after: int | None = fields.get("bytes_after")
        self.narrow_share: float = fields.get("narrow_share", 0.0)
        self.wide_nodes: list[WideNode] = [WideNode(**n) for n in fields.get("wide_nodes", ())]
        self.warnings: list[str] = fields["warnings"]

    def save(self, path: Path) -> None:
        """Write the model as a standard ONNX file, replacing `path` atomically."""
        self._result.save(path)


def convert(
    model: ModelSource,
    samples: SampleSource,
    *,
    to: Literal["auto", "fp16", "bf16", "int8"] = "auto",
    budget: float | str | None = None,
    goal: Literal["speed", "size"] = "speed",
    threads: int = 0,
) -> Conversion:
    """Narrow as much of `model` as `budget` (0.01 or "1%") allows on held-out samples.

    `samples` is a path, or dicts of arrays keyed by input name.
    """
    loaded = to_model(model)
    data = to_samples(samples, loaded)
    result = Conversion(_core.convert(loaded, data, to, to_budget(budget), goal, threads))
    for warning in result.warnings:
        warnings.warn(warning, stacklevel=2)
    return result


def verify(
    model: ModelSource,
    narrowed: ModelSource | None = None,
    samples: SampleSource | None = None,
    *,
    budget: float | str | None = None,
    threads: int = 0,
) -> Verdict:
    """Judge `narrowed`, or else `model` itself, against `model`'s FP64 reference."""
    if samples is None:
        raise _core.Error("verify needs real inputs: pass samples=")
    original = to_model(model)
    candidate = original if narrowed is None else to_model(narrowed)
    data = to_samples(samples, original)
    return Verdict(_core.verify(original, candidate, data, to_budget(budget), threads))
