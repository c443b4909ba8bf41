"""Does one Job, and leaves what it has Prepared, or else an error, in result.json."""

import dataclasses
import json
import sys
from pathlib import Path

from narrowcast._core import Error
from narrowcast._hub import Job, Prepared, export, media, processing


def prepare(job: Job) -> Prepared:
    workspace, warnings = Path(job.workspace), list[str]()
    if job.data is not None and not Path(job.data).exists():
        raise Error(f"there is no {job.data}")
    source = export.Source(job.model)
    sources = [file for file in source.folder.rglob("*") if file.is_file()]
    # Bad samples are reported before the export, which takes longer.
    found = None if job.data is None or source.writes_text else media.find(Path(job.data), warnings)
    model = source.to_onnx(workspace / "model", job.task, warnings)
    data = job.data
    if found is not None:
        data = str(workspace / "samples")
        processing.write_samples(found, source.folder, model, Path(data), warnings, job)
        sources += found.files
    return Prepared(str(model), data, list(map(str, sources)), warnings)


def main() -> None:
    job = Job(**json.loads(sys.argv[1]))
    try:
        result = dataclasses.asdict(prepare(job))
    except Error as error:
        result = {"error": str(error)}
    except ImportError as error:
        result = {"error": f"{job.model}: {error}; try pip install 'narrowcast[hub]'"}
    except Exception as error:  # These libraries raise every kind.
        result = {"error": f"cannot export {job.model}: {' '.join(str(error).split()) or error!r}"}
    Path(job.workspace, "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
