"""What `convert`, `verify` and `explain` return. Printing one gives the command's summary."""

import json
import math
from dataclasses import dataclass
from typing import Any

from narrowcast import _core
from narrowcast._arguments import Path
from narrowcast._notebook import headline, percent, table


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
class TradeOff:
    """A plan that `convert` chose among. `budget` is about the least that would allow it."""

    error: float
    budget: float
    speedup: float
    error_measured: bool
    speed_measured: bool
    chosen: bool


@dataclass(frozen=True)
class Cause:
    """A node, known by its first output, with its share of the squared error."""

    tensor: str
    name: str
    op: str
    share: float
    cause: str
    detail: str
    module: str = ""


@dataclass(frozen=True)
class OutputErrors:
    error: float
    strict_error: float
    fast_error: float
    set_by: str
    max_absolute_error: float
    cosine: float
    worst_sample: int
    worst_sample_label: str
    worst_sample_error: float
    worst_channel: int | None = None
    worst_channel_error: float | None = None
    top1_agreement: float | None = None
    engine_error: float | None = None
    engine: str | None = None


class _Result:
    def __init__(self, result: _core.Conversion | _core.Verdict | _core.Explanation) -> None:
        self._text = result.text()
        self._fields = json.loads(result.json(), object_hook=with_infinities)
        self.error: float = self._fields["error"]
        self.strict_error: float = self._fields["strict_error"]
        self.fast_error: float = self._fields["fast_error"]
        self.engine_error: float | None = self._fields.get("engine_error")
        self.set_by: str = self._fields["set_by"]
        self.budget: float = self._fields["budget"]
        self.within_budget: bool = self._fields["within_budget"]
        self.warnings: list[str] = self._fields["warnings"]

    def __repr__(self) -> str:
        return self._text.rstrip()


class Verdict(_Result):
    def __init__(self, result: _core.Verdict | _core.Explanation) -> None:
        super().__init__(result)
        self.samples: int = self._fields["samples"]
        self.narrow_share: float = self._fields["narrow_share"]
        self.outputs = {name: OutputErrors(**o) for name, o in self._fields["outputs"].items()}

    def _repr_html_(self) -> str:
        rows = (
            (
                name,
                *map(percent, (o.strict_error, o.fast_error)),
                f"{o.cosine:.6f}",
                o.worst_sample_label,
            )
            for name, o in self.outputs.items()
        )
        columns = "Output", "Strict", "Fast", "Cosine", "Worst sample"
        return headline(self.error, self.budget, self.within_budget) + table(columns, rows)


class Explanation(Verdict):
    """A verdict with its `causes`, worst first."""

    def __init__(self, result: _core.Explanation, title: str) -> None:
        super().__init__(result)
        self._result = result
        self._title = title
        self.causes = [Cause(**cause) for cause in self._fields["causes"]]

    def _repr_html_(self) -> str:
        rows = ((percent(c.share), c.tensor, c.op, c.cause, c.detail) for c in self.causes)
        return super()._repr_html_() + table(("Share", "Node", "Operator", "Cause", ""), rows)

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
        self.seconds_before: float | None = fields.get("seconds_before")
        self.seconds_after: float | None = fields.get("seconds_after")
        self.narrow_share: float = fields.get("narrow_share", 0.0)
        self.weight_share: float = fields.get("weight_share", 0.0)
        self.wide_nodes = [WideNode(**node) for node in fields.get("wide_nodes", ())]
        self.repairs = [Repair(**repair) for repair in fields.get("repairs", ())]
        self.trade_offs = [TradeOff(**plan) for plan in fields.get("trade_offs", ())]
        self.target: str | None = fields.get("target")
        self.timed_on: dict[str, Any] | None = fields.get("timed_on")
        self.refusals: dict[str, str] = fields.get("refusals", {})
        self.clipping_nodes: list[str] = fields.get("clipping_nodes", [])
        self.multiply_adds: int | None = fields.get("multiply_adds")
        self.arena_bytes: int | None = fields.get("arena_bytes")
        self.language: dict[str, Any] | None = fields.get("language")

    @property
    def model(self) -> _core.Model:
        """The narrowed model, for `InferenceSession` or `verify`."""
        if (model := self._result.model) is None:
            raise _core.Error(f"there is no model: {self.failure}")
        return model

    def _repr_html_(self) -> str:
        notes = table(["Warning"], ([warning] for warning in self.warnings))
        if self.bytes_before is None or self.bytes_after is None:
            return table(["No model was made"], [[self.failure]]) + notes
        sizes = f"{self.bytes_before:,} to {self.bytes_after:,} bytes"
        summary = self.format, percent(self.narrow_share), percent(self.weight_share), sizes
        wide = (
            (node.tensor, node.op, percent(node.share), node.reason) for node in self.wide_nodes
        )
        return (
            headline(self.error, self.budget, self.within_budget)
            + table(("Format", "Narrow multiply-adds", "Narrow weights", "Size"), [summary])
            + table(("Repaired", ""), ((r.tensor, r.description) for r in self.repairs))
            + table(("Kept wide", "Operator", "Multiply-adds", "Reason"), wide)
            + notes
        )

    def save(self, path: Path) -> None:
        """Write the target's files, or a language model's folder. Each file is replaced whole."""
        self._result.save(path)
