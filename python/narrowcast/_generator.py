"""Writing text with a language model."""

import functools
import json
import operator
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, TypedDict, TypeVar, Unpack

import numpy as np
from numpy.typing import NDArray

from narrowcast import _core
from narrowcast._arguments import Path, to_array
from narrowcast._text import Tokenizer, to_turns

_Piece = TypeVar("_Piece", int, str)


class Sampling(TypedDict, total=False):
    """By default a text is greedy, and ends at the model's own stop tokens or its context."""

    max_tokens: int | None
    temperature: float
    top_p: float
    seed: int | None
    stop: Iterable[int] | None


def to_tokens(ids: Iterable[int]) -> list[int]:
    given = list(ids)
    if isinstance(ids, bytes) or any(isinstance(token, str) for token in given):
        raise TypeError("expected token ids, not text; `Generator.encode` gives those of a text")
    tokens = [operator.index(token) for token in given]
    for token in tokens:
        if not 0 <= token < 2**31:
            raise _core.Error(f"there is no token {token}")
    return tokens


def _sampling(
    max_tokens: int | None = None,
    temperature: float = 0,
    top_p: float = 1,
    seed: int | None = None,
    stop: Iterable[int] | None = None,
) -> _core.Sampling:
    seed = None if seed is None else operator.index(seed) % 2**64
    stop = None if stop is None else to_tokens(stop)
    return _core.Sampling(max_tokens, float(temperature), float(top_p), seed, stop)


class Generation(Iterator[_Piece], Generic[_Piece]):
    """Gives each token, or each piece of text, as soon as it is found."""

    def __init__(self, find: Callable[[], _Piece | None], counts: Callable[[], str]) -> None:
        self._find: Callable[[], _Piece | None] = find
        self._counts = counts
        self._turn = threading.Lock()  # `find` runs without the GIL.

    def __next__(self) -> _Piece:
        with self._turn:
            piece = self._find()
        if piece is None:
            raise StopIteration
        return piece

    @property
    def counts(self) -> dict[str, Any]:
        """prompt_tokens, reused_tokens, tokens and steps so far, and the text's `ending`."""
        with self._turn:
            return dict(json.loads(self._counts()))


class Generator:
    """A language model with its cache. A prompt that starts like the last text reuses that.

    `folder` is as Optimum exports it, or as `convert` saves it. `drafts` checks guesses at the next
    tokens in one step, which never changes a result. `screen` ranks the vocabulary in few bits
    first, where the conversion has allowed for that.
    """

    def __init__(
        self, folder: Path, *, threads: int = 0, drafts: bool = True, screen: bool = True
    ) -> None:
        self._generator = _core.Generator(folder, threads, drafts, screen)
        self._folder = os.path.abspath(folder)  # noqa: PTH100
        self.context = self._generator.context()
        self.vocabulary = self._generator.vocabulary()
        self.stop_tokens = self._generator.stop_tokens()

    @functools.cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self._folder)

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text)

    def decode(self, ids: Iterable[int]) -> str:
        return self._tokenizer.decode(to_tokens(ids))

    def generate(self, prompt_ids: Iterable[int], **sampling: Unpack[Sampling]) -> Generation[int]:
        """The ids that follow `prompt_ids`, without the one that stops them."""
        tokens = self._generator.generate(to_tokens(prompt_ids), _sampling(**sampling))
        return Generation(tokens.next, tokens.counts_json)

    def complete(self, text: str, **sampling: Unpack[Sampling]) -> Generation[str]:
        """What follows `text`, with no chat template."""
        tokenizer = _core.Tokenizer.of(self._tokenizer)
        pieces = self._generator.complete(tokenizer, text, _sampling(**sampling))
        return Generation(pieces.next, pieces.counts_json)

    def chat(
        self, messages: str | Iterable[Mapping[str, str]], **sampling: Unpack[Sampling]
    ) -> Generation[str]:
        """The answer to a user's message, or to a list of dicts with "role" and "content"."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        tokenizer = _core.Tokenizer.of(self._tokenizer)
        pieces = self._generator.chat(tokenizer, to_turns(messages), _sampling(**sampling))
        return Generation(pieces.next, pieces.counts_json)

    def logits(self, ids: Iterable[int]) -> NDArray[np.float32]:
        """[len(ids), vocabulary]: the very logits that `generate` chooses from."""
        return to_array(self._generator.logits(to_tokens(ids)))
