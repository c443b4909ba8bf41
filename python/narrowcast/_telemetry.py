"""The libraries that narrowcast starts would report their use. These settings stop that."""

import contextlib
import os
from collections.abc import Iterator

NO_TELEMETRY = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    # OpenVINO's older releases heed only this one.
    "CI": "true",
}


@contextlib.contextmanager
def no_telemetry() -> Iterator[None]:
    """For a library that reads them as it starts. The user's environment is then as it was."""
    earlier = {name: os.environ.get(name) for name in NO_TELEMETRY}
    os.environ.update(NO_TELEMETRY)
    try:
        yield
    finally:
        for name, value in earlier.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
