"""A hub model and its samples, as arguments of `convert`, `verify` and `explain`."""

import contextlib
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from narrowcast import _hub
from narrowcast._arguments import CalibrationDataReader, Dataset, ModelSource, to_model
from narrowcast._core import Error
from narrowcast._language import is_folder
from narrowcast._workspace import Workspace


@dataclass
class Exported:
    model: ModelSource
    samples: Any
    # The user's files behind them, which no result may replace.
    files: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def _as_file(samples: Any, folder: Path) -> tuple[Path | None, Any]:
    """A path for the processor, or else the samples, which it has no part in."""
    if isinstance(samples, str | os.PathLike):
        return Path(samples), None
    is_ready = isinstance(samples, Mapping | CalibrationDataReader | Dataset)
    if is_ready or not isinstance(samples, Iterable):
        return None, samples
    rest = iter(samples)
    first = list(itertools.islice(rest, 1))
    samples = itertools.chain(first, rest)
    match first:
        case [str()] | [[str(), str()]]:
            pass
        case _:
            return None, samples
    (file := folder / "texts.jsonl").write_text("\n".join(map(json.dumps, samples)))
    return file, None


@contextlib.contextmanager
def exported(
    model: ModelSource,
    samples: Any,
    task: str | None,
    target: str = "narrowcast",
    narrowed: ModelSource | None = None,
) -> Iterator[Exported]:
    """Any other model passes through."""
    if not isinstance(model, str | os.PathLike) or not _hub.names_hub_model(model):
        if task is not None:
            raise Error("task is for a model of the Hugging Face hub")
        yield Exported(model, samples)
        return
    with Workspace() as workspace:
        file, others = _as_file(samples, workspace.path)
        other = None if narrowed is None or is_folder(narrowed) else to_model(narrowed)
        made = _hub.prepare(workspace, model, file, task, target, other)
        yield Exported(made.model, made.data or others, [*map(Path, made.sources)], made.warnings)
