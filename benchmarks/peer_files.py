"""What each peer's own tools make of a model, as their documentation advises."""

from pathlib import Path
from types import SimpleNamespace

import onnx
from onnxruntime import quantization

from sentences import Feeds


def _is_transformer(model: Path) -> bool:
    kinds = [node.op_type for node in onnx.load(model).graph.node]
    return sum(kind in ("Softmax", "Attention", "MultiHeadAttention") for kind in kinds) > 2


def optimize_with_onnxruntime(model: Path, path: Path, architecture: str) -> None:
    from onnxruntime.transformers import optimizer

    optimizer.optimize_model(str(model), architecture, opt_level=0).save_model_to_file(str(path))


def quantize_with_onnxruntime(
    model: Path, path: Path, samples: list[Feeds], per_channel: bool = True
) -> None:
    """Dynamic ranges for transformers, and static ones for convolutions."""
    options = {"per_channel": per_channel, "reduce_range": True}
    if _is_transformer(model):
        extras = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantization.quantize_dynamic(model, path, extra_options=extras, **options)
    else:
        rest = iter(samples)
        reader = SimpleNamespace(get_next=lambda: next(rest, None))
        codes = quantization.QuantType.QUInt8
        quantization.quantize_static(model, path, reader, activation_type=codes, **options)


def compress_with_onnxruntime(model: Path, path: Path, bits: int) -> None:
    from onnxruntime.quantization import matmul_nbits_quantizer as blocks

    # Level 4 rounds the activations to int8 too, and is its fastest.
    config = blocks.DefaultWeightOnlyQuantConfig(128, True, accuracy_level=4, bits=bits)
    quantizer = blocks.MatMulNBitsQuantizer(str(model), bits=bits, algo_config=config)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def quantize_with_openvino(model: Path, path: Path, samples: list[Feeds]) -> None:
    import nncf
    import openvino

    kind = nncf.ModelType.TRANSFORMER if _is_transformer(model) else None
    original = openvino.Core().read_model(model)
    narrowed = nncf.quantize(original, nncf.Dataset(samples), model_type=kind)
    openvino.save_model(narrowed, path, compress_to_fp16=False)


def compress_with_openvino(model: Path, path: Path, bits: int) -> None:
    import nncf
    import openvino

    narrowed = openvino.Core().read_model(model)
    if bits < 16:
        modes = nncf.CompressWeightsMode
        narrowed = nncf.compress_weights(
            narrowed, mode=modes.INT8_ASYM if bits == 8 else modes.INT4_ASYM
        )
    openvino.save_model(narrowed, path, compress_to_fp16=bits == 16)
