"""Judging an implementation of TOSA by the specification's bounds."""

import json
import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

from narrowcast import _core
from narrowcast._arguments import (
    Feeds,
    ModelSource,
    Path,
    SampleSource,
    one_by_one,
    port_names,
    to_judging,
    to_model,
    to_samples,
)
from narrowcast._results import with_infinities


@dataclass(frozen=True)
class OutputCompliance:
    """`rule` is empty where TOSA has no bound, and `fault` is empty if the output passes."""

    node: str
    rule: str
    elements: int
    failures: int
    worst_share: float
    error: float
    fault: str


class Compliance:
    """Printing one gives the command's summary."""

    def __init__(self, result: _core.Compliance) -> None:
        self._text = result.text()
        fields = json.loads(result.json(), object_hook=with_infinities)
        self.passes: bool = fields["within_budget"]
        self.outputs = {name: OutputCompliance(**o) for name, o in fields["outputs"].items()}

    def __repr__(self) -> str:
        return self._text.rstrip()


def verify_outputs(
    model: ModelSource,
    samples: SampleSource,
    outputs: Path | Feeds | Iterable[Feeds],
    *,
    budget: float | str | None = None,
    threads: int = 0,
) -> Compliance:
    """Judge `outputs`, which are given as samples are, against the TOSA `model` in precise mode."""
    loaded = to_model(model)
    if isinstance(outputs, str | os.PathLike):
        given = _core.Samples.open_outputs(outputs, loaded)
    else:
        each = one_by_one(outputs, port_names(loaded, "outputs"))
        given = _core.Samples.read_outputs(each, loaded)
    judging = to_judging(loaded, budget, "l2", threads)
    data = to_samples(samples, loaded, None, None)
    for warning in data.warnings() + given.warnings():
        warnings.warn(warning, stacklevel=2)
    return Compliance(_core.verify_outputs(loaded, data, given, judging))
