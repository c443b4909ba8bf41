"""A temporary folder that does not outlive the process."""

import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Self


class Workspace:
    """It goes when this is closed, or however the process ends."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="narrowcast-"))
        # The pipe closes even if this process is killed.
        words = ["/bin/sh", "-c", 'read _; rm -rf -- "$0"', str(self.path)]
        quiet = subprocess.DEVNULL
        self._cleaner = subprocess.Popen(
            words, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
        )

    def close(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self._cleaner.communicate(b"\n")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
