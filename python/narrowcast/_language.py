"""The arguments of `convert` and `verify`, where the model is a language model's folder."""

import functools
import os
import pathlib
from collections.abc import Iterable
from typing import TypeGuard

from narrowcast import _core
from narrowcast._arguments import Metric, Path, judging_of_outputs
from narrowcast._generator import to_tokens
from narrowcast._text import Tokenizer

# A file with a sample on each line; or samples as text, as token ids or as lists of messages.
Texts = Path | Iterable[str | Iterable[int] | list[dict[str, str]]]


def is_folder(model: object) -> TypeGuard[Path]:
    return isinstance(model, str | os.PathLike) and pathlib.Path(model).is_dir()


def _is_text(sample: object) -> bool:
    has_messages = isinstance(sample, list) and any(isinstance(item, dict) for item in sample)
    return has_messages or isinstance(sample, str | dict)


def to_texts(folder: Path, texts: object) -> list[list[int]]:
    tokenizer = functools.cache(lambda: Tokenizer(folder))
    if isinstance(texts, str | os.PathLike):
        return tokenizer().encode_file(texts)
    if not isinstance(texts, Iterable) or isinstance(texts, dict):
        raise _core.Error("a language model's samples are a text file, texts, or lists of ids")
    return [tokenizer().encode_sample(t) if _is_text(t) else to_tokens(t) for t in texts]


def to_language_judging(
    budget: float | str | None, metric: Metric | None, threads: int, **unused: object
) -> _core.Judging:
    """`unused` are the options that mean nothing for a language model."""
    for name, value in unused.items():
        if value:
            raise _core.Error(f"{name} is not for a language model")
    judging = judging_of_outputs(lambda: ["logits"], budget, metric or "kl", threads)
    if metric == "l2":
        judging.use_l2_function()
    return judging
