"""The zoo's PyTorch models, pretrained or tiny, and their export to ONNX."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

import torch
import transformers

Exporter = Literal["dynamo", "torchscript"]
Tensors = dict[str, Any]
# An input's example, and the names of those of its axes that may have any size.
Inputs = dict[str, tuple[Any, dict[int, str]]]


def _logits(model: Any, inputs: Tensors) -> Tensors:
    return {"logits": model(**inputs).logits}


@dataclass(frozen=True)
class Network:
    """`architecture` is a class of `transformers`, and `tiny` a configuration of it."""

    architecture: str
    inputs: Callable[[Any], Inputs]
    tiny: dict[str, Any]
    forward: Callable[[Any, Tensors], Tensors] = _logits
    options: dict[str, Any] = field(default_factory=dict)
    exporters: tuple[Exporter, ...] = get_args(Exporter)

    def pretrained(self, repository: str) -> Any:
        return getattr(transformers, self.architecture).from_pretrained(repository, **self.options)

    def random(self) -> Any:
        torch.manual_seed(0)
        architecture = getattr(transformers, self.architecture)
        return architecture(architecture.config_class(**self.tiny, **self.options))


def _tokens(length: int, axis: str = "length") -> tuple[Any, dict[int, str]]:
    return torch.ones(2, length, dtype=torch.int64), {0: "batch", 1: axis}


def _text(_: Any) -> Inputs:
    return {"input_ids": _tokens(7), "attention_mask": _tokens(7)}


def _image(config: Any) -> Inputs:
    side = getattr(config, "image_size", 224)
    return {"pixel_values": (torch.randn(2, 3, side, side), {0: "batch"})}


def _cache_names(prefix: str, config: Any) -> list[str]:
    layers = range(config.num_hidden_layers)
    return [f"{prefix}.{layer}.{part}" for layer in layers for part in ("key", "value")]


def _gpt2_inputs(config: Any) -> Inputs:
    shape = (2, config.n_head, 4, config.n_embd // config.n_head)
    return {
        "input_ids": _tokens(3),
        "attention_mask": _tokens(7, "total"),
        "position_ids": _tokens(3),
    } | {n: (torch.randn(shape), {0: "batch", 2: "past"}) for n in _cache_names("past", config)}


def _gpt2_step(model: Any, inputs: Tensors) -> Tensors:
    cache = transformers.DynamicCache()
    for layer in range(model.config.n_layer):
        cache.update(inputs.pop(f"past.{layer}.key"), inputs.pop(f"past.{layer}.value"), layer)
    logits = model(**inputs, past_key_values=cache).logits
    present = [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
    return {"logits": logits} | dict(
        zip(_cache_names("present", model.config), present, strict=True)
    )


def _detections(model: Any, inputs: Tensors) -> Tensors:
    found = model(**inputs)
    return {"logits": found.logits, "boxes": found.pred_boxes}


def _whisper_inputs(config: Any) -> Inputs:
    features = torch.randn(2, config.num_mel_bins, 2 * config.max_source_positions)
    return {"input_features": (features, {0: "batch"}), "decoder_input_ids": _tokens(5)}


def _transcription(model: Any, inputs: Tensors) -> Tensors:
    # Without a mask it looks for packed sequences, in a way that TorchScript cannot export.
    mask = torch.ones_like(inputs["decoder_input_ids"])
    return _logits(model, inputs | {"decoder_attention_mask": mask})


_ENCODER = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "initializer_range": 0.15,
}
_ENCODER_DECODER = {"d_model": 16, "init_std": 0.2} | {
    f"{half}_{name}": size
    for half in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()
}
_RESNET = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 2]}
_SPECIAL_TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "vocab_size": 64}

NETWORKS = {
    "bert": Network(
        "BertForMaskedLM",
        lambda config: _text(config) | {"token_type_ids": _tokens(7)},
        _ENCODER | _SPECIAL_TOKENS | {"max_position_embeddings": 32},
    ),
    "gpt2": Network(
        "GPT2LMHeadModel",
        _gpt2_inputs,
        {"n_embd": 16, "n_head": 2, "n_layer": 2, "n_positions": 32, "initializer_range": 0.15}
        | _SPECIAL_TOKENS,
        _gpt2_step,
    ),
    "t5": Network(
        "T5ForConditionalGeneration",
        lambda config: _text(config) | {"decoder_input_ids": _tokens(5, "answer")},
        {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2} | _SPECIAL_TOKENS,
        # The dynamo exporter cannot lay out the result of T5's fused attention.
        options={"use_cache": False, "attn_implementation": "eager"},
    ),
    "vit": Network(
        "ViTForImageClassification",
        _image,
        _ENCODER | {"image_size": 16, "patch_size": 4, "num_labels": 10},
    ),
    "resnet": Network(
        "ResNetForImageClassification", _image, _RESNET | {"image_size": 32, "num_labels": 10}
    ),
    "detr": Network(
        "DetrForObjectDetection",
        lambda _: {
            "pixel_values": (torch.randn(2, 3, 96, 128), {0: "batch", 2: "height", 3: "width"})
        },
        _ENCODER_DECODER
        | {"backbone_config": _RESNET | {"model_type": "resnet"}, "num_queries": 5},
        _detections,
    ),
    "whisper": Network(
        "WhisperForConditionalGeneration",
        _whisper_inputs,
        _ENCODER_DECODER
        | _SPECIAL_TOKENS
        | {"num_mel_bins": 8, "max_source_positions": 20, "max_target_positions": 32}
        | {"decoder_start_token_id": 1},
        _transcription,
        options={"use_cache": False},
    ),
    "wav2vec2": Network(
        "Wav2Vec2ForCTC",
        lambda _: {"input_values": (torch.randn(2, 4000), {0: "batch", 1: "length"})},
        _ENCODER
        | {"conv_dim": [16, 16, 16], "conv_kernel": [10, 3, 2], "conv_stride": [5, 2, 2]}
        | {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 4},
    ),
    # Piper's voices are published as ONNX files. This is their architecture.
    "vits": Network(
        "VitsModel",
        _text,
        {"vocab_size": 64, "hidden_size": 16, "ffn_dim": 16, "num_hidden_layers": 1}
        | {"flow_size": 8, "prior_encoder_num_flows": 1, "prior_encoder_num_wavenet_layers": 2}
        | {"duration_predictor_num_flows": 2, "depth_separable_num_layers": 2}
        | {"upsample_initial_channel": 16, "upsample_rates": [4, 2]}
        | {"upsample_kernel_sizes": [8, 4], "resblock_kernel_sizes": [3]}
        | {"resblock_dilation_sizes": [[1, 3]], "noise_scale": 0.0, "noise_scale_duration": 0.0},
        lambda model, inputs: {"waveform": model(**inputs).waveform},
        exporters=("torchscript",),  # The dynamo exporter cannot follow its checks of values.
    ),
}


def export(network: Network, model: Any, exporter: Exporter, path: Path) -> None:
    inputs = network.inputs(model.config)
    examples = tuple(example for example, _ in inputs.values())

    def call(*tensors: Any) -> Tensors:
        return network.forward(model, dict(zip(inputs, tensors, strict=True)))

    wrapper = torch.nn.Module()
    wrapper.model = model
    wrapper.forward = lambda *tensors: tuple(call(*tensors).values())
    wrapper.eval()
    with torch.no_grad():
        names = {"input_names": list(inputs), "output_names": list(call(*examples))}
    axes = {name: free for name, (_, free) in inputs.items()}
    if exporter == "torchscript":
        torch.onnx.export(wrapper, examples, path, dynamo=False, dynamic_axes=axes, **names)
    else:
        shapes = (tuple(axes.values()),)
        torch.onnx.export(wrapper, examples, path, dynamic_shapes=shapes, verbose=False, **names)
