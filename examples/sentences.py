"""Model-written English sentences, and their encoding for a BERT-style model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

Feeds = dict[str, NDArray[Any]]

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_LINES = Path(__file__).with_name("sentences.txt").read_text(encoding="utf-8").splitlines()
FOR_CONVERTING = _LINES[0::2]
FOR_VERIFYING = _LINES[1::2]


def fetch_minilm() -> tuple[Path, Tokenizer]:
    """Download MiniLM's ONNX file and its tokenizer, or find them in Hugging Face's cache."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    return Path(hf_hub_download(REPOSITORY, "onnx/model.onnx")), tokenizer


def encode(tokenizer: Tokenizer, texts: Sequence[str], length: int | None = None) -> Feeds:
    """One batch, padded to its longest text, or cut or padded to `length` tokens."""
    encodings = [tokenizer.encode(text) for text in texts]
    rows = [e.ids[: sum(e.attention_mask)][:length] for e in encodings]
    ids = np.zeros((len(rows), length or max(map(len, rows))), np.int64)
    mask = np.zeros_like(ids)
    for index, row in enumerate(rows):
        ids[index, : len(row)] = row
        mask[index, : len(row)] = 1
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
