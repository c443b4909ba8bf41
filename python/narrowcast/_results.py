"""What `convert`, `verify` and `explain` return. Printing one gives the command's summary."""

import json
import math
from dataclasses import dataclass
from typing import Any

from narrowcast import _core
from narrowcast._arguments import Path


def with_infinities(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: math.inf if value is None else value for name, value in fields.items()}


@dataclass(frozen=True)
class WideNode:
    """A node whose arithmetic was not narrowed. `share` is of the model's multiply-adds."""

    tensor: str
    name: str
    op: str
    reason: str
    narrow_weights: bool
    share: float


@dataclass(frozen=True)
class Repair:
    tensor: str
    description: str


@dataclass(frozen=True)
class Cause:
    """A node, known by its first output, with its share of the squared error."""

    tensor: str
    name: str
    op: str
    share: float
    cause: str
    detail: str


@dataclass(frozen=True)
class OutputErrors:
    error: float
    strict_error: float
    fast_error: float
    max_absolute_error: float
    cosine: float
    worst_sample: int
    worst_sample_label: str
    worst_sample_error: float
    worst_channel: int | None = None
    worst_channel_error: float | None = None
    top1_agreement: float | None = None


class _Result:
    def __init__(self, result: _core.Conversion | _core.Verdict | _core.Explanation) -> None:
        self._text = result.text()
        self._fields = json.loads(result.json(), object_hook=with_infinities)
        self.error: float = self._fields["error"]
        self.strict_error: float = self._fields["strict_error"]
        self.fast_error: float = self._fields["fast_error"]
        self.budget: float = self._fields["budget"]
        self.within_budget: bool = self._fields["within_budget"]

    def __repr__(self) -> str:
        return self._text.rstrip()


class Verdict(_Result):
    def __init__(self, result: _core.Verdict | _core.Explanation) -> None:
        super().__init__(result)
        self.samples: int = self._fields["samples"]
        self.narrow_share: float = self._fields["narrow_share"]
        self.outputs = {name: OutputErrors(**o) for name, o in self._fields["outputs"].items()}


class Explanation(Verdict):
    """A verdict with its `causes`, worst first."""

    def __init__(self, result: _core.Explanation, title: str) -> None:
        super().__init__(result)
        self._result = result
        self._title = title
        self.causes = [Cause(**cause) for cause in self._fields["causes"]]

    def save_report(self, path: Path) -> None:
        """Write one self-contained HTML page, replacing `path` atomically."""
        self._result.save_html(self._title, path)


class Conversion(_Result):
    """Unless it is `within_budget`, `failure` says why it has no model."""

    def __init__(self, result: _core.Conversion) -> None:
        super().__init__(result)
        self._result = result
        fields = self._fields
        self.failure: str | None = fields.get("failure")
        self.format: str | None = fields.get("format")
        self.bytes_before: int | None = fields.get("bytes_before")
        self.bytes_after: int | None = fields.get("bytes_after")
        self.narrow_share: float = fields.get("narrow_share", 0.0)
        self.weight_share: float = fields.get("weight_share", 0.0)
        self.wide_nodes = [WideNode(**node) for node in fields.get("wide_nodes", ())]
        self.repairs = [Repair(**repair) for repair in fields.get("repairs", ())]
        self.warnings: list[str] = fields["warnings"]

    def save(self, path: Path) -> None:
        """Write the model as a standard ONNX file, replacing `path` atomically."""
        self._result.save(path)
