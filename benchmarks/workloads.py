"""The real models that the benchmarks use, with real inputs. Files are made once, in a folder."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import sentences
from engines import Run, peer_session
from sentences import Feeds

# Loose enough that every product with weights is int8, so that int8 kernels are what is timed.
ALL_NARROW = "1000%"
SENTENCES = sentences.FOR_CONVERTING + sentences.FOR_VERIFYING


@dataclass(frozen=True)
class Workload:
    model: Path
    samples: list[Feeds]
    timed: list[Feeds]
    # A decoder's cache before the first call. Each call's later outputs are the next one's cache.
    cache: Feeds = field(default_factory=dict)

    def job(self, run: Run, keep: Callable[[Any], object] = id) -> None:
        """Makes the calls that are timed, and hands each one's first output to `keep`."""
        cache = self.cache
        for feeds in self.timed:
            results = run(feeds | cache if cache else feeds)
            keep(results[0])
            cache = cache and dict(zip(cache, results[1:], strict=True))


def made(path: Path, write: Callable[[Path], object]) -> Path:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path)
    return path


def in_folder(folder: Path) -> Workload:
    """A folder holds model.onnx, and .npz samples under calib and eval."""
    samples, others = (
        [dict(np.load(path)) for path in sorted((folder / part).glob("*.npz"))]
        for part in ("calib", "eval")
    )
    return Workload(folder / "model.onnx", samples, others)


def minilm(lengths: Sequence[int]) -> Workload:
    model, tokenizer = sentences.fetch_minilm()
    texts = sentences.FOR_CONVERTING
    samples = [sentences.encode(tokenizer, [" ".join(texts[i : i + 1 + i % 8])]) for i in range(32)]
    text = " ".join(sentences.FOR_VERIFYING)
    return Workload(
        model.resolve(), samples, [sentences.encode(tokenizer, [text], n) for n in lengths]
    )


def photographs(
    count: int,
    size: tuple[int, int] = (224, 224),
    mean: Sequence[float] = (0.485, 0.456, 0.406),
    deviation: Sequence[float] = (0.229, 0.224, 0.225),
    shortest_side: int = 224,
) -> Iterator[Feeds]:
    """Crops of the photographs that ship with scikit-image. The defaults are ImageNet's."""
    from skimage import data, transform

    rng = np.random.default_rng(0)
    images = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
    for index in range(count):
        image = images[index // 2 % len(images)]
        side = rng.integers(shortest_side, min(image.shape[:2]))
        top, left = (rng.integers(0, length - side) for length in image.shape[:2])
        crop = transform.resize(image[top : top + side, left : left + side], size)
        pixels = (crop - mean) / deviation
        yield {"pixel_values": pixels.transpose(2, 0, 1)[None].astype(np.float32, order="C")}


def classifier(
    repository: str, folder: Path, fitted: int = 16, timed: int = 1, shortest_side: int = 224
) -> Workload:
    def export(path: Path) -> None:
        import torch
        from transformers import AutoModelForImageClassification

        model = AutoModelForImageClassification.from_pretrained(repository).eval()
        example, name = (torch.zeros(1, 3, 224, 224),), "pixel_values"
        axes = {name: {0: "batch"}}
        torch.onnx.export(model, example, path, input_names=[name], dynamic_axes=axes, dynamo=False)

    model = made(folder / f"{repository.split('/')[1]}.onnx", export)
    crops = list(photographs(fitted + timed, shortest_side=shortest_side))
    return Workload(model, crops[:fitted], crops[fitted:])


def encoder(repository: str, folder: Path, tokens: int, batch: int) -> Workload:
    """It reads pieces of Python's help pages: 32 batches to convert on, and 16 to judge on."""
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    first, *text, last = tokenizer.encode(" ".join(topics.values())).ids
    starts = np.random.default_rng(0).choice(len(text) // tokens, (48, batch), False) * tokens
    pieces = [[[first, *text[at : at + tokens - 2], last] for at in row] for row in starts]
    samples = [{"input_ids": ids, "attention_mask": np.ones_like(ids)} for ids in np.array(pieces)]

    def export(path: Path) -> None:
        import torch
        from transformers import AutoModel

        model = AutoModel.from_pretrained(
            repository, add_pooling_layer=False, attn_implementation="eager"
        )
        wrapper = torch.nn.Module()
        wrapper.model = model
        wrapper.forward = lambda ids, mask: model(input_ids=ids, attention_mask=mask)[0]
        example = tuple(map(torch.from_numpy, samples[0].values()))
        axes = {name: {0: "batch", 1: "tokens"} for name in samples[0]}
        torch.onnx.export(
            wrapper.eval(), example, path, input_names=list(axes), dynamic_axes=axes, dynamo=False
        )

    model = made(folder / f"{repository.split('/')[1]}.onnx", export)
    return Workload(model, samples[:32], samples[32:])


def _decoding_step(ids: Sequence[int], past: int) -> Feeds:
    return {
        "input_ids": np.array([ids[past:]]),
        "attention_mask": np.ones((1, len(ids)), np.int64),
        "position_ids": np.arange(past, len(ids))[None],
    }


def _cache_after(session: Any, ids: Sequence[int]) -> Feeds:
    ports = [port for port in session.get_inputs() if port.name.startswith("past")]
    empty = {p.name: np.zeros((1, p.shape[1], 0, p.shape[3]), np.float32) for p in ports}
    if not ids:
        return empty
    return dict(zip(empty, session.run(None, _decoding_step(ids, 0) | empty)[1:], strict=True))


def _tokens(repository: str) -> Callable[[str], list[int]]:
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    return lambda text: tokenizer.encode(text).ids


def decoding_steps(repository: str, model: Path, count: int) -> Iterator[Feeds]:
    """By turns a whole prompt, and the last tokens of one on the cache that its first ones left."""
    session = peer_session(model, 0)
    for index, ids in enumerate(map(_tokens(repository), SENTENCES[:count])):
        past = len(ids) - index % 3 if index % 3 else 0
        yield _decoding_step(ids, past) | _cache_after(session, ids[:past])


def _export_decoder(repository: str, path: Path) -> None:
    """With Linear layers, as ONNX Runtime's own exporter has it: its quantisers pass over Gemm."""
    import torch
    from transformers.pytorch_utils import Conv1D

    from zoo import networks

    model = networks.NETWORKS["gpt2"].pretrained(repository)
    for name, layer in list(model.named_modules()):
        if isinstance(layer, Conv1D):
            linear = torch.nn.Linear(*layer.weight.shape)
            linear.load_state_dict({"weight": layer.weight.T, "bias": layer.bias})
            model.set_submodule(name, linear)
    networks.export(networks.NETWORKS["gpt2"], model, "torchscript", path)


def decoder(repository: str, folder: Path, context: int = 256, steps: int = 8) -> Workload:
    path = folder / f"{repository.split('/')[1]}.onnx"
    model = made(path, lambda _: _export_decoder(repository, path))
    ids, first = _tokens(repository)(" ".join(sentences.FOR_VERIFYING)), context - steps // 2
    timed = [_decoding_step(ids[: past + 1], past) for past in range(first, first + steps)]
    cache = _cache_after(peer_session(model, 0), ids[:first])
    return Workload(model, list(decoding_steps(repository, model, 32)), timed, cache)


def first_outputs(workload: Workload, run: Run) -> NDArray[Any]:
    """All in one vector. Long rows lose their mean, which would hide a language model's errors."""
    outputs: list[Any] = []
    workload.job(run, lambda output: outputs.append(np.array(output, np.float64)))
    centred = [x - x.mean(-1, keepdims=True) if x.shape[-1] > 1000 else x for x in outputs]
    return np.concatenate(centred, None)
