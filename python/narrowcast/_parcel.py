"""A model on its way to another process."""

import os
from copy import copy
from pathlib import Path
from typing import Any

from narrowcast import _core
from narrowcast._arguments import ModelSource, plain_source, to_model


def _stamps(files: list[str]) -> list[tuple[int, int]]:
    return [(stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, files)]


class Parcel:
    """Pickles as the model's bytes, or as its path if it has external data.

    It holds no copy of a file, and so reads it again.
    """

    def __init__(self, source: ModelSource) -> None:
        self._source = plain_source(source)
        self._files: list[str] = []
        self._stamps: list[tuple[int, int]] = []

    def load(self) -> _core.Model:
        """A model of its own, which a session may empty."""
        model = copy(to_model(self._source))
        if isinstance(self._source, str | os.PathLike):
            self._source = Path(self._source).absolute()
            self._files = [str(Path(file).absolute()) for file in model.files()]
            self._stamps = _stamps(self._files)
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        source = self._source
        if not all(map(os.path.exists, self._files)) or _stamps(self._files) != self._stamps:
            raise _core.Error(
                f"{source!s} has changed or gone; a model given as bytes needs no file"
            )
        if isinstance(source, _core.Model):
            source = source.to_bytes()
        elif isinstance(source, Path) and len(self._files) == 1:
            source = source.read_bytes()
        return Parcel, (source,)
