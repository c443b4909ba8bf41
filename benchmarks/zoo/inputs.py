"""Real inputs: English sentences, scikit-image's photographs, and Piper's reading of the sentences.

Each function makes `count` samples for the model `name` of Hugging Face, exported to `path`.
"""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import transformers
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from piper import PiperVoice
from scipy import signal

from sentences import Feeds
from workloads import SENTENCES, photographs

_VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_HEARING_RATE = 16000


def fetch_voice() -> Path:
    repository, file = _VOICE
    hf_hub_download(repository, f"{file}.json")
    return Path(hf_hub_download(repository, file))


@functools.cache
def _voice() -> Any:
    return PiperVoice.load(fetch_voice())


def _phonemes(text: str) -> Feeds:
    ids = _voice().phonemes_to_ids([p for part in _voice().phonemize(text) for p in part])
    # The scales of the noise, the durations, and the durations' noise.
    scales = np.array([0, 1, 0], np.float32)
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}


def _speech(text: str) -> NDArray[Any]:
    waveform = _voice().session.run(None, _phonemes(text))[0].ravel()
    return np.asarray(signal.resample_poly(waveform, _HEARING_RATE, _voice().config.sample_rate))


def masked_sentences(name: str, _: Path, count: int) -> Iterator[Feeds]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    for index, text in enumerate(SENTENCES[:count]):
        feeds = dict(tokenizer(text, return_tensors="np"))
        feeds["input_ids"][0, 1 + index % 8] = tokenizer.mask_token_id
        yield feeds


def translations(name: str, path: Path, count: int) -> Iterator[Feeds]:
    """Each sentence, with the model's own German for it."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    session = onnxruntime.InferenceSession(path)
    for text in SENTENCES[:count]:
        feeds = dict(tokenizer(f"translate English to German: {text}", return_tensors="np"))
        answer = [tokenizer.pad_token_id]
        while answer[-1] != tokenizer.eos_token_id and len(answer) < 24:
            feeds["decoder_input_ids"] = np.array([answer])
            answer.append(session.run(None, feeds)[0][0, -1].argmax())
        yield feeds


def small_photographs(name: str, _: Path, count: int) -> Iterator[Feeds]:
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    return photographs(count, (224, 224), processor.image_mean, processor.image_std)


def large_photographs(_name: str, _path: Path, count: int) -> Iterator[Feeds]:
    return photographs(count, (288, 384))


def waveforms(name: str, _: Path, count: int) -> Iterator[Feeds]:
    """The first two to three seconds of each sentence."""
    extract = transformers.AutoFeatureExtractor.from_pretrained(name)
    for index, text in enumerate(SENTENCES[:count]):
        speech = _speech(text)[: int((2 + index % 5 / 4) * _HEARING_RATE)]
        yield dict(extract(speech, sampling_rate=_HEARING_RATE, return_tensors="np"))


def transcripts(name: str, _: Path, count: int) -> Iterator[Feeds]:
    """Each sentence's spectrogram, and its text."""
    extract = transformers.AutoFeatureExtractor.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, language="en", task="transcribe")
    for text in SENTENCES[:count]:
        feeds = dict(extract(_speech(text), sampling_rate=_HEARING_RATE, return_tensors="np"))
        yield feeds | {"decoder_input_ids": np.array([tokenizer.encode(f" {text}")[:-1]])}


def phonemes(_name: str, _path: Path, count: int) -> Iterator[Feeds]:
    """Of each sentence's first six words."""
    return (_phonemes(" ".join(text.split()[:6])) for text in SENTENCES[:count])
