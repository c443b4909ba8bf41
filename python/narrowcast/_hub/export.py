"""From the hub's files to ONNX, by Optimum."""

import shutil
from pathlib import Path

import huggingface_hub

from narrowcast._core import Error
from narrowcast._hub import read_config, writes_text

_SETTINGS = ["*.json", "*.txt", "*.model", "*.jinja"]
# The first kind that a repository has is taken. It often has the same weights in several.
_PYTORCH = "model*.safetensors", "pytorch_model*.bin"
_WEIGHTS = *_PYTORCH, "model.onnx*", "onnx/model.onnx*"


def _download(name: str) -> Path:
    try:
        for kind in _WEIGHTS:
            wanted = [*_SETTINGS, kind]
            folder = Path(huggingface_hub.snapshot_download(name, allow_patterns=wanted))
            if any(folder.glob(kind)):
                return folder
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise Error(
            f"{name} is no file, and the Hugging Face hub gives no such model: {cause}"
        ) from None
    raise Error(f"{name} has no weights in safetensors, PyTorch's format or ONNX")


class Source:
    """A model's files on this machine. Code that comes with them is never run."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.folder = Path(name) if Path(name).is_dir() else _download(name)
        self._config = read_config(self.folder)
        self.writes_text = writes_text(self._config)

    def to_onnx(self, out: Path, task: str | None, warnings: list[str]) -> Path:
        """Returns the file, or a language model's folder."""
        if not any(any(self.folder.glob(kind)) for kind in _PYTORCH):
            if task is not None:
                raise Error(f"{self._name} is in ONNX already, so it cannot be given a task")
            return self._exported_already(out)
        (self._export_timm if "pretrained_cfg" in self._config else self._export)(out, task)
        if self.writes_text and task is None:
            return out
        if (out / "model.onnx").exists():
            return out / "model.onnx"
        if not (out / "encoder_model.onnx").exists():
            parts = ", ".join(sorted(file.name for file in out.rglob("*.onnx")))
            raise Error(f"{self._name} exports as several models ({parts}); give one as a file")
        warnings.append(f"{self._name} has an encoder and a decoder, and this is its encoder alone")
        return out / "encoder_model.onnx"

    def _exported_already(self, out: Path) -> Path:
        # Copied, since the hub's cache holds links, which external data must not be.
        out.mkdir()
        inner = self.folder if (self.folder / "model.onnx").exists() else self.folder / "onnx"
        settings = (file for pattern in _SETTINGS for file in self.folder.glob(pattern))
        for file in (*settings, *inner.glob("model.onnx*")):
            shutil.copyfile(file, out / file.name)
        return out if self.writes_text else out / "model.onnx"

    def _export(self, out: Path, task: str | None) -> None:
        from optimum.exporters.onnx import main_export

        # Optimum cannot tell a folder's library or task. Sentence Transformers' models are taken as
        # transformers, as the libraries that serve them in ONNX expect.
        main_export(
            str(self.folder),
            out,
            task=task or self._own_task(),
            library_name="transformers",
            do_validation=False,
            trust_remote_code=False,
        )

    def _export_timm(self, out: Path, task: str | None) -> None:
        """Optimum itself loads these only from the hub."""
        import timm
        from optimum.exporters.onnx import onnx_export_from_model

        model = timm.create_model(f"local-dir:{self.folder}", pretrained=True, exportable=True)
        onnx_export_from_model(model, out, task=task or "image-classification", do_validation=False)

    def _own_task(self) -> str:
        import transformers
        from optimum.exporters.tasks import TasksManager

        if self.writes_text:
            return "text-generation-with-past"
        names = self._config.get("architectures")
        own = getattr(transformers, str(names[0]), None) if isinstance(names, list) else None
        return "feature-extraction" if own is None else str(TasksManager.infer_task_from_model(own))
