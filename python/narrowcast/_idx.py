"""Reading IDX files, the format of MNIST."""

from typing import Any

from numpy.typing import NDArray

from narrowcast import _core
from narrowcast._arguments import Path, to_array


def load_idx(path: Path) -> NDArray[Any]:
    """The array in an IDX file, gzipped or not."""
    return to_array(_core.load_idx(path))
