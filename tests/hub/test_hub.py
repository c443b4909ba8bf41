"""Small models in the hub's layout, with samples as people save them, against PyTorch.

These need the `hub` extra, so `scripts/test_slow hub` runs them in an environment of their own.
"""

import subprocess
import sys
import wave

import av
import numpy as np
import pillow_heif
import pytest
import timm
import torch
import transformers
from PIL import Image

SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "red", "green", "blue", "cafe"]


def command(*words, status=0):
    done = subprocess.run(
        [sys.executable, "-m", "narrowcast", *map(str, words)], capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    return done


def classifier(folder, kind, processor, **settings):
    torch.manual_seed(0)
    model = kind(kind.config_class(num_labels=8, initializer_range=0.2, **SIZES, **settings))
    model.save_pretrained(folder)
    processor.save_pretrained(folder)

    def logits(*sample, **options):
        with torch.no_grad():
            return model.eval()(**processor(*sample, return_tensors="pt", **options)).logits.numpy()

    return logits


def results(folder, data, out):
    """In the order of the samples, with the command's messages."""
    messages = command("run", folder, "--data", data, "-o", out).stderr
    files = sorted(out.iterdir(), key=lambda file: int(file.name.split()[0]))
    return [np.load(file)["logits"] for file in files], messages


@pytest.fixture
def bert(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(WORDS))
    tokenizer = transformers.BertTokenizerFast(tmp_path / "vocab.txt", model_max_length=12)
    kind = transformers.BertForSequenceClassification
    return classifier(tmp_path / "model", kind, tokenizer, vocab_size=len(WORDS))


def test_lines_are_padded_and_cut_as_in_serving(bert, tmp_path):
    texts = ["red", "café green blue", "blue " * 40]
    (data := tmp_path / "texts.txt").write_bytes("\r\n\r\n".join(texts).encode("utf-16"))
    got, _ = results(tmp_path / "model", data, tmp_path / "out")
    np.testing.assert_allclose(got, [bert(text, truncation=True) for text in texts], atol=1e-4)


def test_json_lines_may_hold_pairs(bert, tmp_path):
    (data := tmp_path / "t.jsonl").write_text('["red", "blue"]\n{"text": "green red", "label": 1}')
    got, _ = results(tmp_path / "model", data, tmp_path / "out")
    np.testing.assert_allclose(got, [bert("red", "blue"), bert("green red")], atol=1e-4)


def test_a_file_of_fixed_length_is_verified_on_other_texts(bert, tmp_path):
    model, out, data = tmp_path / "model", tmp_path / "fixed.onnx", tmp_path / "texts.txt"
    data.write_text("red\nblue green\ngreen\nred red\n")
    command("convert", model, "--data", data, "--for", "qnn", "--budget", "50%", "-o", out)
    data.write_text("blue\n" + "green red " * 4)
    command("verify", model, out, "--data", data, "--budget", "90%")


def test_no_result_replaces_the_texts(bert, tmp_path):
    (data := tmp_path / "texts.txt").write_text("red\nblue\n")
    refusal = command("convert", tmp_path / "model", "--data", data, "-o", data, status=2)
    assert "overwrite" in refusal.stderr
    assert data.read_text() == "red\nblue\n"


def test_pictures_are_read_upright_and_at_their_depth(tmp_path):
    processor, kind = (
        transformers.ViTImageProcessor(size=32),
        transformers.ViTForImageClassification,
    )
    vit = classifier(tmp_path / "model", kind, processor, image_size=32, patch_size=8)
    grey = np.add.outer(np.arange(48) * 4, np.arange(64)).astype(np.uint8)
    picture, exif = Image.fromarray(grey).convert("RGB"), Image.Exif()
    (data := tmp_path / "pictures" / "a class").mkdir(parents=True)
    exif[0x0112] = 6  # To be turned clockwise.
    picture.rotate(90, expand=True).save(data / "turned.png", exif=exif)
    Image.fromarray(grey.astype(np.uint16) * 257).save(data / "deep.png")
    pillow_heif.from_pillow(picture).save(data / "phone.HEIC", quality=-1)
    (data / "torn.jpg").write_bytes(b"\xff\xd8\xff")
    (data / "._turned.png").write_bytes(bytes(16))
    got, messages = results(tmp_path / "model", data.parent, tmp_path / "out")
    np.testing.assert_allclose(got, [vit(picture)] * 3, atol=0.02)
    assert "torn.jpg" in messages
    assert "._turned" not in messages


def test_sound_is_mixed_down_and_resampled(tmp_path):
    extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=False)
    layers = {"conv_dim": [8, 8], "conv_stride": [5, 4], "conv_kernel": [10, 8]}
    kind = transformers.Wav2Vec2ForSequenceClassification
    model = classifier(tmp_path / "model", kind, extractor, feat_extract_norm="layer", **layers)

    def tone(rate):
        time = np.arange(rate // 2) / rate
        return 0.4 * np.sin(2 * np.pi * 440 * time) * np.sin(2 * np.pi * time)

    (data := tmp_path / "sound").mkdir()
    with wave.open(str(data / "stereo.wav"), "wb") as file:
        file.setparams((2, 2, 44100, 0, "NONE", ""))
        file.writeframes((np.outer(tone(44100), [0.5, 1.5]) * 32768).astype("<i2").tobytes())
    with av.open(data / "mono.flac", "w") as file:
        stream = file.add_stream("flac", 48000, layout="mono")
        frame = av.AudioFrame.from_ndarray(tone(48000)[None].astype("f"), "flt", "mono")
        frame.sample_rate = 48000
        file.mux(stream.encode(frame) + stream.encode(None))
    got, _ = results(tmp_path / "model", data, tmp_path / "out")
    np.testing.assert_allclose(got, [model(tone(16000), sampling_rate=16000)] * 2, atol=0.02)


def test_a_model_of_timm(tmp_path):
    model = timm.create_model("test_resnet").eval()
    timm.models._hub.save_for_hf(model, tmp_path / "model", safe_serialization=True)
    picture = Image.radial_gradient("L").convert("RGB")
    (data := tmp_path / "pictures").mkdir()
    picture.save(data / "0.png")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    got, _ = results(tmp_path / "model", data, tmp_path / "out")
    np.testing.assert_allclose(got[0], model(transform(picture)[None]).detach(), atol=1e-4)
