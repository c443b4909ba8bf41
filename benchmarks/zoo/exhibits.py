"""The models of the zoo. Their files and samples are made once, in a folder."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sentences import Feeds
from workloads import decoding_steps
from zoo import inputs, networks

# Of each model's samples, these are kept from `convert`, to judge what it wrote.
UNSEEN = 4


@dataclass(frozen=True)
class Exhibit:
    """With no `exporter`, the model is the Piper voice, which is published as an ONNX file."""

    repository: str
    network: str
    exporter: networks.Exporter | None
    samples: Callable[[str, Path, int], Iterator[Feeds]]
    count: int = 16

    def model(self, folder: Path) -> Path:
        if not self.exporter:
            return inputs.fetch_voice()
        path = folder / "model.onnx"
        if not path.exists():
            network = networks.NETWORKS[self.network]
            networks.export(network, network.pretrained(self.repository), self.exporter, path)
        return path

    def prepare(self, folder: Path) -> Path:
        """Returns the model, with its samples in `folder`, under `given` and `unseen`."""
        for part in ("given", "unseen"):
            (folder / part).mkdir(parents=True, exist_ok=True)
        model = self.model(folder)
        paths = [
            folder / ("given" if index < self.count else "unseen") / f"{index}.npz"
            for index in range(self.count + UNSEEN)
        ]
        if not paths[-1].exists():
            samples = self.samples(self.repository, model, len(paths))
            for path, sample in zip(paths, samples, strict=True):
                np.savez(path, allow_pickle=False, **sample)
        return model


EXHIBITS = {
    exhibit.repository.split("/")[1]: exhibit
    for exhibit in (
        Exhibit("google-bert/bert-base-uncased", "bert", "dynamo", inputs.masked_sentences),
        Exhibit("openai-community/gpt2", "gpt2", "dynamo", decoding_steps),
        Exhibit("google-t5/t5-small", "t5", "torchscript", inputs.translations),
        Exhibit("google/vit-base-patch16-224", "vit", "dynamo", inputs.small_photographs, 8),
        Exhibit("microsoft/resnet-50", "resnet", "torchscript", inputs.small_photographs),
        Exhibit("facebook/detr-resnet-50", "detr", "torchscript", inputs.large_photographs, 8),
        Exhibit("openai/whisper-tiny", "whisper", "dynamo", inputs.transcripts, 8),
        Exhibit("facebook/wav2vec2-base-960h", "wav2vec2", "torchscript", inputs.waveforms, 8),
        Exhibit("rhasspy/piper-voices", "vits", None, inputs.phonemes),
    )
}
