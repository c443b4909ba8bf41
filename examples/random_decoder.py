"""A language model with random weights, in a folder like those that Optimum exports."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

END = 256
TEMPLATE = """{% for m in messages %}<{{ m['role'] }}>{{ m['content'] }}{{ eos_token }}{% endfor %}\
{% if add_generation_prompt %}<assistant>{% endif %}"""


@dataclass(frozen=True)
class Decoder:
    """Like Llama; or like GPT-2, with layer norms, biases, GELU and a table of positions."""

    like_gpt2: bool = False
    vocabulary: int = 600
    width: int = 128
    inner_width: int = 192
    layers: int = 2
    heads: int = 4
    key_heads: int = 2
    context: int = 640
    window: int | None = None
    tied: bool = True
    # Without the last, positions are counted from the cache's length.
    inputs: tuple[str, ...] = ("input_ids", "attention_mask", "position_ids")
    cache_name: str = "past_key_values"

    def save(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "model.onnx_data").open("wb") as data:
            onnx.save(_Builder(self, data).model(), folder / "model.onnx")
        config = {"max_position_embeddings": self.context, "eos_token_id": END}
        (folder / "config.json").write_text(json.dumps(config))
        # A token is a byte. The rest of the vocabulary are words that no text is encoded to.
        pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<end>"]
        pieces += [f"Ġw{number}" for number in range(len(pieces), self.vocabulary)]
        tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, []))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.add_special_tokens(["<end>"])
        tokenizer.save(str(folder / "tokenizer.json"))
        settings = {"eos_token": "<end>"} | ({} if self.like_gpt2 else {"chat_template": TEMPLATE})
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
        return folder


class _Builder:
    def __init__(self, decoder: Decoder, data: BinaryIO) -> None:
        self.d, self.data = decoder, data
        self.size = decoder.width // decoder.heads
        self.random = np.random.default_rng(0)
        self.graph = helper.make_graph([], "decoder", [], [])

    def node(self, op: str, *inputs: ArrayLike, name: str = "", **attributes: object) -> str:
        operands = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        name = name or f"{op}_{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(op, operands, [name], name, **attributes))  # type: ignore[arg-type]
        return name

    def constant(self, value: ArrayLike) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
        name = f"constant_{len(self.graph.initializer)}"
        if array.ndim < 2:
            self.graph.initializer.append(numpy_helper.from_array(array, name))
            return name
        tensor = self.graph.initializer.add(name=name, dims=array.shape)
        tensor.data_type, tensor.data_location = TensorProto.FLOAT, TensorProto.EXTERNAL
        place = {"location": "model.onnx_data", "offset": self.data.tell(), "length": array.nbytes}
        for key, entry in place.items():
            tensor.external_data.add(key=key, value=str(entry))
        self.data.write(np.ascontiguousarray(array).data)
        return name

    def weights(self, *shape: int, gain: float = 1) -> np.ndarray:
        return self.random.standard_normal(shape, np.float32) * np.float32(gain)

    def linear(self, x: str, inputs: int, outputs: int, name: str, gain: float = 1) -> str:
        weights = self.weights(inputs, outputs, gain=gain * inputs**-0.5)
        y = self.node("MatMul", x, weights, name=name)
        return self.node("Add", y, self.weights(outputs, gain=0.1)) if self.d.like_gpt2 else y

    def norm(self, x: str) -> str:
        # A few channels are far larger than the rest, as in trained models.
        gain = np.where(np.arange(self.d.width) % 50 == 7, 4.0, 1.0)
        if self.d.like_gpt2:
            return self.node("LayerNormalization", x, gain, self.weights(self.d.width, gain=0.1))
        squares = self.node("ReduceMean", self.node("Pow", x, 2.0), [-1])
        inverse = self.node("Div", 1.0, self.node("Sqrt", self.node("Add", squares, 1e-5)))
        return self.node("Mul", gain, self.node("Mul", x, inverse))

    def heads(self, x: str, count: int, name: str, angles: str | None = None) -> str:
        x = self.linear(x, self.d.width, count * self.size, name)
        x = self.node("Transpose", self.node("Reshape", x, [0, 0, count, -1]), perm=[0, 2, 1, 3])
        if angles is None:
            return x
        half = self.size // 2
        first, second = (self.node("Slice", x, [at], [at + half], [3]) for at in (0, half))
        turned = self.node("Concat", self.node("Neg", second), first, axis=-1)
        cos, sin = self.node("Cos", angles), self.node("Sin", angles)
        return self.node("Add", self.node("Mul", x, cos), self.node("Mul", turned, sin))

    def with_past(self, x: str, name: str) -> str:
        past, present = f"{self.d.cache_name}.{name}", f"present.{name}"
        for ports, port in ((self.graph.input, past), (self.graph.output, present)):
            shape = ["batch", self.d.key_heads, port, self.size]
            ports.append(helper.make_tensor_value_info(port, TensorProto.FLOAT, shape))  # type: ignore[arg-type]
        x = self.node("Unsqueeze", self.node("Concat", past, x, axis=2, name=present), [2])
        x = self.node("Expand", x, [1, 1, self.d.heads // self.d.key_heads, 1, 1])
        return self.node("Reshape", x, [0, self.d.heads, -1, self.size])

    def attention(self, x: str, layer: int, mask: str, angles: str | None) -> str:
        d = self.d
        queries = self.heads(x, d.heads, f"{layer}.query", angles)
        keys = self.with_past(self.heads(x, d.key_heads, f"{layer}.key", angles), f"{layer}.key")
        values = self.with_past(self.heads(x, d.key_heads, f"{layer}.value"), f"{layer}.value")
        scores = self.node("MatMul", queries, self.node("Transpose", keys, perm=[0, 1, 3, 2]))
        scores = self.node("Add", self.node("Div", scores, self.size**0.5), mask)
        x = self.node("MatMul", self.node("Softmax", scores, axis=-1), values)
        x = self.node("Reshape", self.node("Transpose", x, perm=[0, 2, 1, 3]), [0, 0, d.width])
        return self.linear(x, d.width, d.width, f"{layer}.output")

    def perceptron(self, x: str, layer: int) -> str:
        d = self.d
        inner = self.linear(x, d.width, d.inner_width, f"{layer}.up")
        if d.like_gpt2:
            erf = self.node("Add", self.node("Erf", self.node("Div", inner, 2**0.5)), 1.0)
            inner = self.node("Mul", self.node("Mul", inner, erf), 0.5)
        else:
            gate = self.linear(x, d.width, d.inner_width, f"{layer}.gate")
            inner = self.node("Mul", self.node("Mul", gate, self.node("Sigmoid", gate)), inner)
        return self.linear(inner, d.inner_width, d.width, f"{layer}.down")

    def mask_and_positions(self) -> tuple[str, str]:
        tokens, unpadded, *given = self.d.inputs
        past = self.node("Gather", self.node("Shape", f"{self.d.cache_name}.0.key"), 2)
        whole = self.node("Add", past, self.node("Gather", self.node("Shape", tokens), 1))
        new = self.node("Range", past, whole, 1)
        behind = self.node("Sub", self.node("Unsqueeze", new, [1]), self.node("Range", 0, whole, 1))
        seen = self.node("GreaterOrEqual", behind, 0)
        if self.d.window:
            seen = self.node("And", seen, self.node("Less", behind, self.d.window))
        unpadded = self.node("Unsqueeze", self.node("Cast", unpadded, to=TensorProto.BOOL), [1, 2])
        mask = self.node("Where", self.node("And", seen, unpadded), 0.0, np.finfo(np.float32).min)
        return mask, given[0] if given else self.node("Unsqueeze", new, [0])

    def model(self) -> onnx.ModelProto:
        d = self.d
        for name, length in zip(d.inputs, ("new", "past + new", "new"), strict=False):
            port = helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", length])
            self.graph.input.append(port)
        shape = ["batch", "new", d.vocabulary]
        self.graph.output.append(helper.make_tensor_value_info("logits", TensorProto.FLOAT, shape))  # type: ignore[arg-type]
        mask, positions = self.mask_and_positions()
        table = self.weights(d.vocabulary, d.width, gain=2 * d.width**-0.5)
        x, angles = self.node("Gather", table, d.inputs[0], name="embedding"), None
        if d.like_gpt2:
            places = self.weights(d.context, d.width, gain=0.1)
            x = self.node("Add", x, self.node("Gather", places, positions))
        else:
            rates = np.tile(10000 ** -np.linspace(0, 1, self.size // 2, endpoint=False), 2)
            places_ = self.node("Cast", positions, to=TensorProto.FLOAT)
            angles = self.node("Mul", self.node("Unsqueeze", places_, [1, 3]), rates)
        for layer in range(d.layers):
            x = self.node("Add", x, self.attention(self.norm(x), layer, mask, angles))
            x = self.node("Add", x, self.perceptron(self.norm(x), layer))
        head = table if d.tied else self.weights(*table.shape, gain=2 * d.width**-0.5)
        self.node("MatMul", self.norm(x), head.T, name="logits")
        opsets = [helper.make_opsetid("", 18)]
        return helper.make_model(self.graph, opset_imports=opsets, ir_version=9)
