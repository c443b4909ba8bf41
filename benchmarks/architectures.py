"""Networks of many kinds with seeded random weights. Each has its family's layers, but fewer."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import nn
from torch.nn import functional

# A module, and an example of each of its inputs.
Example = tuple[Any, dict[str, Any]]


def _module(forward: Callable[..., Any], *parts: Any) -> Any:
    """`parts` are the layers that `forward` calls."""
    module = nn.Module()
    module.parts = nn.ModuleList(parts)
    module.forward = forward
    return module


def _residual(*layers: Any) -> Any:
    body = nn.Sequential(*layers)
    return _module(lambda x: x + body(x), body)


def _joined(*layers: Any) -> Any:
    body = nn.Sequential(*layers)
    return _module(lambda x: torch.cat([x, body(x)], 1), body)


def _conv(inputs: int, outputs: int, side: int = 1, stride: int = 1, groups: int = 1) -> Any:
    layer = nn.Conv2d(inputs, outputs, side, stride, side // 2, groups=groups)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


def _image(side: int) -> dict[str, Any]:
    return {"image": torch.randn(1, 3, side, side)}


def _classifier(width: int, *layers: Any) -> Example:
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 100)
    return nn.Sequential(*layers, *head), _image(224)


def _from_transformers(architecture: str, side: int, **settings: Any) -> Example:
    kind = getattr(transformers, architecture)
    model = kind(kind.config_class(attn_implementation="eager", **settings))
    return _module(lambda image: model(image)[0], model), _image(side)


def shufflenet() -> Example:
    """Grouped convolutions between channel shuffles."""

    def unit(width: int) -> Any:
        inner = width // 4
        shuffle = _module(lambda x: x.unflatten(1, (3, -1)).transpose(1, 2).flatten(1, 2))
        narrow = _conv(width, inner, groups=3), nn.ReLU(), shuffle
        widen = _conv(inner, inner, 3, groups=inner), _conv(inner, width, groups=3)
        return nn.Sequential(_residual(*narrow, *widen), nn.ReLU())

    layers = [_conv(3, 24, 3, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for before, width in pairwise((24, 240, 480, 960)):
        layers += [nn.AvgPool2d(3, 2, 1), _conv(before, width, groups=3)]
        layers += [unit(width) for _ in range(4)]
    return _classifier(960, *layers)


def densenet() -> Example:
    """Each layer normalises all results so far, and appends its own."""
    layers, width = [_conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for depth in (3, 6, 8):
        for _ in range(depth):
            squeeze = nn.BatchNorm2d(width), nn.ReLU(), _conv(width, 128), nn.ReLU()
            layers.append(_joined(*squeeze, nn.Conv2d(128, 32, 3, padding=1)))
            width += 32
        layers += [nn.BatchNorm2d(width), nn.ReLU(), _conv(width, width // 2), nn.AvgPool2d(2)]
        width //= 2
    return _classifier(width, *layers)


def efficientnet() -> Example:
    sizes = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280}
    return _from_transformers("EfficientNetModel", 224, **sizes)


def mobilevit() -> Example:
    return _from_transformers("MobileViTModel", 192)


def segformer() -> Example:
    return _from_transformers("SegformerForSemanticSegmentation", 256, num_labels=20)


def diffusion() -> Example:
    """A denoiser's U-Net: group norms, a time embedding, and attention to itself and to a text."""

    def block(width: int) -> Any:
        first, second = (
            nn.Sequential(nn.GroupNorm(32, width), nn.SiLU(), nn.Conv2d(width, width, 3, padding=1))
            for _ in range(2)
        )
        timed, gated, out = (
            nn.Linear(128, width),
            nn.Linear(width, 8 * width),
            nn.Linear(4 * width, width),
        )
        own = nn.MultiheadAttention(width, 4, batch_first=True)
        cross = nn.MultiheadAttention(width, 4, kdim=128, vdim=128, batch_first=True)
        norms = [nn.LayerNorm(width) for _ in range(3)]

        def forward(x: Any, time: Any, text: Any) -> Any:
            x = x + second(first(x) + timed(time)[..., None, None])
            rows = x.flatten(2).transpose(1, 2)
            normal = norms[0](rows)
            rows = rows + own(normal, normal, normal)[0]
            rows = rows + cross(norms[1](rows), text, text)[0]
            value, gate = gated(norms[2](rows)).chunk(2, -1)
            return (rows + out(value * functional.gelu(gate))).transpose(1, 2).reshape_as(x)

        return _module(forward, first, second, timed, gated, out, own, cross, *norms)

    enter, down, up, leave = _conv(4, 64, 3), _conv(64, 128, 3, 2), _conv(192, 64, 3), _conv(64, 4)
    blocks = [block(width) for width in (64, 128, 128, 64)]

    def forward(latent: Any, step: Any, text: Any) -> Any:
        angles = step[:, None] * torch.logspace(0, -4, 64)
        context = torch.cat([angles.sin(), angles.cos()], 1), text
        fine = blocks[0](enter(latent), *context)
        coarse = blocks[2](blocks[1](down(fine), *context), *context)
        both = torch.cat([fine, functional.interpolate(coarse, scale_factor=2)], 1)
        return leave(blocks[3](up(both), *context))

    inputs = {"latent": torch.randn(2, 4, 24, 24), "step": torch.tensor([40.0, 40.0])}
    model = _module(forward, enter, down, up, leave, *blocks)
    return model, inputs | {"text": torch.randn(2, 77, 128)}


def super_resolution() -> Example:
    """Residual dense blocks, reflected edges and pixel shuffles."""

    def conv(inputs: int, outputs: int, padding: str = "zeros") -> Any:
        return nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode=padding)

    def block() -> Any:
        grown = [_joined(conv(width, 16), nn.LeakyReLU(0.2)) for width in range(32, 96, 16)]
        return _residual(*grown, conv(96, 32), _module(lambda x: 0.2 * x))

    doubling = [
        nn.Sequential(conv(32, 128, "reflect"), nn.PixelShuffle(2), nn.PReLU(32)) for _ in range(2)
    ]
    body = _residual(*(block() for _ in range(3)))
    return nn.Sequential(conv(3, 32, "reflect"), body, *doubling, conv(32, 3)), _image(56)


def point_cloud() -> Example:
    """DGCNN, whose layers find each point's nearest neighbours afresh."""

    def layer(inputs: int, outputs: int) -> Any:
        edge = nn.Sequential(_conv(2 * inputs, outputs), nn.LeakyReLU(0.2))

        def forward(x: Any) -> Any:
            squares = (x * x).sum(1, keepdim=True)
            nearest = (2 * x @ x.T - squares - squares.T).topk(16)[1]
            centres = x[:, None].expand(-1, 16, -1)
            edges = torch.cat([x[nearest] - centres, centres], 2)
            return edge(edges.permute(2, 0, 1)[None]).amax(3)[0].T

        return _module(forward, edge)

    layers = [layer(*widths) for widths in pairwise((3, 64, 64, 128))]
    pool = _module(lambda x: torch.cat([x.amax(0), x.mean(0)]))
    return nn.Sequential(*layers, nn.Linear(128, 512), pool), {"points": torch.randn(700, 3)}


def separation() -> Example:
    """Conv-TasNet: dilated depthwise convolutions, each normalised over the whole recording."""

    def block(gap: int) -> Any:
        along = nn.Conv1d(256, 256, 3, padding=gap, dilation=gap, groups=256)
        inner = nn.PReLU(), nn.GroupNorm(1, 256), along, nn.PReLU(), nn.GroupNorm(1, 256)
        return _residual(nn.Conv1d(96, 256, 1), *inner, nn.Conv1d(256, 96, 1))

    encode, decode = nn.Conv1d(1, 256, 16, 8), nn.ConvTranspose1d(256, 1, 16, 8)
    blocks = (block(1 << n) for n in range(8))
    masks = nn.Sequential(nn.Conv1d(256, 96, 1), *blocks, nn.Conv1d(96, 512, 1), nn.Sigmoid())

    def forward(sound: Any) -> Any:
        frames = encode(sound).relu()
        return decode(masks(frames).reshape(2, 256, -1) * frames)

    return _module(forward, encode, masks, decode), {"sound": torch.randn(1, 1, 12000)}


def radiance_field() -> Example:
    """NeRF: sines of the points along rays, a perceptron, and a running sum that blends them."""
    layers = [nn.Sequential(nn.Linear(*n), nn.ReLU()) for n in pairwise((48, 64, 64, 64, 64))]
    field = nn.Sequential(*layers, nn.Linear(64, 4))

    def forward(origins: Any, directions: Any) -> Any:
        points = origins[:, None] + torch.linspace(0, 1, 48)[:, None] * directions[:, None]
        angles = (points[..., None] * 2 ** torch.arange(8.0)).flatten(2)
        colours, densities = field(torch.cat([angles.sin(), angles.cos()], 2)).split([3, 1], 2)
        depths = functional.softplus(densities) / 16
        weights = (depths - depths.cumsum(1)).exp() * (1 - (-depths).exp())
        return (weights * colours.sigmoid()).sum(1)

    return _module(forward, field), {name: torch.randn(512, 3) for name in ("origins", "rays")}


def spectrogram_lstm() -> Example:
    """Deep Speech, with its Fourier transform in the graph."""
    front = nn.Sequential(_conv(1, 16, 5, 2), nn.Hardtanh(0, 20), _conv(16, 16, 5, 2), nn.ReLU())
    memory, letters = nn.LSTM(16 * 20, 192, 2, bidirectional=True), nn.Linear(384, 29)
    bands = torch.rand(80, 201) ** 16

    def forward(sound: Any) -> Any:
        window = torch.hann_window(400)
        spectrum = torch.stft(sound, 400, 160, window=window, return_complex=False)
        levels = (bands @ spectrum.square().sum(-1)).clamp(1e-5).log()
        rows = front(levels[:, None]).flatten(1, 2).permute(2, 0, 1)
        return letters(memory(rows)[0]).log_softmax(-1)

    return _module(forward, front, memory, letters), {"sound": torch.randn(1, 80000)}


def experts() -> Example:
    """Each expert takes the rows that choose it, so its shapes follow the data."""

    def layer() -> Any:
        norm, router = nn.LayerNorm(192), nn.Linear(192, 8)
        each = [nn.Sequential(nn.Linear(192, 384), nn.SiLU(), nn.Linear(384, 192)) for _ in "x" * 8]

        def forward(x: Any) -> Any:
            rows = norm(x)
            shares, chosen = router(rows).softmax(1).topk(2)
            for number, expert in enumerate(each):
                row, rank = torch.where(chosen == number)
                found = expert(rows[row]) * shares[row, rank][:, None]
                x = x.scatter_add(0, row[:, None].expand_as(found), found)
            return x

        return _module(forward, norm, router, *each)

    return nn.Sequential(*(layer() for _ in range(4))), {"rows": torch.randn(200, 192)}


ARCHITECTURES = {
    make.__name__: make
    for make in (
        densenet,
        diffusion,
        efficientnet,
        experts,
        mobilevit,
        point_cloud,
        radiance_field,
        segformer,
        separation,
        shufflenet,
        spectrogram_lstm,
        super_resolution,
    )
}


def _settle(model: Any, inputs: tuple[Any, ...]) -> None:
    """Keeps values near one, and leaves no constant weights, which an engine might drop."""
    for weights in model.parameters():
        if weights.dim() > 1:
            weights.normal_(0, weights[0].numel() ** -0.5)
        else:
            weights += 0.1 * torch.randn_like(weights)
    model.eval()
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.weight.uniform_(0.5, 1)
            layer.train().momentum = 1.0
    model(*inputs)
    model.eval()


def build(name: str) -> Example:
    torch.manual_seed(0)
    model, feeds = ARCHITECTURES[name]()
    with torch.no_grad():
        _settle(model, tuple(feeds.values()))
    return model, feeds


def export(name: str, path: Path) -> None:
    """Also writes one sample, in a folder named eval beside the model."""
    model, feeds = build(name)
    path.with_name("eval").mkdir(exist_ok=True)
    np.savez(path.parent / "eval/0.npz", **{key: value.numpy() for key, value in feeds.items()})
    inputs = tuple(feeds.values())
    torch.onnx.export(model, inputs, path, input_names=[*feeds], opset_version=17, dynamo=False)
