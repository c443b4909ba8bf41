"""The voice Kokoro, and two sentences for it. A seeded vector stands for a speaker's style."""

import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
PHONEMES = (
    "ðə fˈɛɹi lˈiːvz æt sˈɛvən, sˌoʊ wiː ʃˌʊd biː æt ðə hˈɑːɹbɚ baɪ sˈɪks.",  # noqa: RUF001
    "ˌaʊɚ tɹˈeɪn wʌz hˈɛld aʊtsˈaɪd ðə stˈeɪʃən.",  # noqa: RUF001
)


def prepare(folder: Path) -> Path:
    """Returns the model, with its samples in `folder`."""
    tokenizer = json.loads(Path(hf_hub_download(REPOSITORY, "tokenizer.json")).read_bytes())
    style = np.random.default_rng(0).normal(0, 0.15, (1, 256)).astype(np.float32)
    folder.mkdir(parents=True, exist_ok=True)
    for index, phonemes in enumerate(PHONEMES):
        ids = np.array([[tokenizer["model"]["vocab"][letter] for letter in f"${phonemes}$"]])
        np.savez(folder / f"{index}.npz", input_ids=ids, style=style, speed=np.ones(1, np.float32))
    return Path(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
