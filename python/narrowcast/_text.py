"""A language model's tokenizer and chat template, by the libraries that its makers use."""

import functools
import importlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from narrowcast._core import Error


def _library(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise Error(f"text needs the package {name}: pip install 'narrowcast[text]'") from None


def read_text(path: Path) -> str:
    """UTF-8, or what a byte-order mark says."""
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError as error:
        raise Error(f"{path} is not text in UTF-8 or UTF-16: {error}") from None


def lines_of(path: Path) -> Iterator[tuple[int, str]]:
    """Those that are not blank, with their numbers."""
    lines = enumerate(re.split(r"\r\n?|\n", read_text(path)), 1)
    return ((number, line) for number, line in lines if line.strip())


def _as_text(text: str | bytes) -> str:
    try:
        return text if isinstance(text, str) else text.decode()
    except UnicodeError as error:
        raise Error(f"the prompt is not UTF-8: {error}") from None


def to_turns(messages: Iterable[Mapping[str, str]]) -> list[tuple[str, str]]:
    turns = []
    for message in messages:
        is_plain = isinstance(message, Mapping) and message.keys() == {"role", "content"}
        if not is_plain or not all(isinstance(value, str) for value in message.values()):
            raise Error(f"a message has a role and a content, as strings, and no more: {message!r}")
        turns.append((message["role"], message["content"]))
    return turns


def _refuse(message: str) -> NoReturn:
    raise Error(f"the model's chat template refuses these messages: {message!r}")


class Tokenizer:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder)
        source = read_text(path := self._folder / "tokenizer.json")
        load = _library("tokenizers").Tokenizer.from_str
        try:
            self._tokenizer = load(source)
        except Exception as error:  # The library raises nothing more specific.
            raise Error(f"{path}: {error}") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._settings = self._json("special_tokens_map.json") | self._json("tokenizer_config.json")

    def _json(self, name: str) -> dict[str, Any]:
        path = self._folder / name
        try:
            return dict(json.loads(read_text(path))) if path.exists() else {}
        except (TypeError, json.JSONDecodeError) as error:
            raise Error(f"{path}: {error}") from None

    @functools.cached_property
    def _template(self) -> str | None:
        if (path := self._folder / "chat_template.jinja").exists():
            return read_text(path)
        template = self._settings.get("chat_template")
        if isinstance(template, list):
            return {entry["name"]: entry["template"] for entry in template}.get("default")
        return template

    @property
    def has_template(self) -> bool:
        return bool(self._template)

    def encode(self, text: str | bytes) -> list[int]:
        return list(self._tokenizer.encode(_as_text(text)).ids)

    def encode_sample(self, sample: object) -> list[int]:
        """A text, a list of messages, or a dict that has one as its "text" or "messages"."""
        if isinstance(sample, Mapping):
            sample = sample.get("messages", sample.get("text"))
        if isinstance(sample, str):
            return self.encode(sample)
        if not isinstance(sample, list):
            raise Error('expected a text, or an object with "text" or "messages"')
        if not self.has_template:
            raise Error("the model has no chat template, so its samples cannot be messages")
        turns = to_turns(sample)
        return self.encode_chat(turns, answers=bool(turns) and turns[-1][0] != "assistant")

    def encode_file(self, path: str | os.PathLike[str]) -> list[list[int]]:
        """One sample for each line that is not blank: as text, or in a .jsonl file as JSON."""
        is_json = Path(path).suffix.lower() == ".jsonl"
        samples = []
        for number, line in lines_of(Path(path)):
            try:
                samples.append(self.encode_sample(json.loads(line) if is_json else line))
            except ValueError as error:
                raise Error(f"{path}, line {number}: {error}") from None
        return samples

    def encode_chat(
        self, messages: Sequence[tuple[str | bytes, str | bytes]], answers: bool = True
    ) -> list[int]:
        # These tags only mark the answers, for training.
        template = re.sub(r"({%-?\s*)generation\b", r"\1if true", self._template or "")
        template = re.sub(r"({%-?\s*)endgeneration\b", r"\1endif", template)
        # A template is code from a stranger, so it runs in Jinja's sandbox.
        jinja = _library("jinja2.sandbox").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
        special = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in self._settings.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        turns = [{"role": _as_text(role), "content": _as_text(text)} for role, text in messages]
        try:
            prompt = jinja.from_string(template).render(
                special,
                messages=turns,
                add_generation_prompt=answers,
                tools=None,
                documents=None,
                raise_exception=_refuse,
                strftime_now=lambda form: datetime.now().strftime(form),
            )
        except Error:
            raise
        except Exception as error:  # A template may fail as any Python expression does.
            raise Error(f"the model's chat template fails: {error!r}") from None
        return list(self._tokenizer.encode(prompt, add_special_tokens=False).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens))
