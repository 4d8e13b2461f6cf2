"""Races small PyTorch modules against eager PyTorch and Inductor; see torch_race.py.

Needs the `opsmith` package and PyTorch. Weights are frozen on both sides, nothing may stay in
PyTorch, and every result is checked against eager's.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch_race import Case, main

IMAGE, VOLUME, SIGNAL = (2, 32, 56, 56), (1, 16, 16, 24, 24), (4, 64, 512)
ROWS, TOKENS, HEADS = (256, 1024), (2, 128, 256), (2, 8, 128, 64)

Layer = Callable[[torch.Tensor], Any]


class Chain(nn.Module):  # type: ignore[misc]
    def __init__(self, *layers: Layer) -> None:
        super().__init__()
        self.layers = layers
        self.owned = nn.ModuleList(layer for layer in layers if isinstance(layer, nn.Module))

    def forward(self, x: torch.Tensor) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x


def cases() -> Iterator[tuple[str, Sequence[int], Sequence[Layer]]]:
    conv = functools.partial(nn.Conv2d, 32, padding="same")
    labels, places = torch.randint(1024, (256,)), torch.randint(1024, (256, 64))
    grid = torch.rand(2, 56, 56, 2) * 2 - 1
    yield "linear", ROWS, [nn.Linear(1024, 512)]
    yield "linear_one_row", (1, 1024), [nn.Linear(1024, 1024)]
    yield "bmm", (16, 128, 64), [lambda x: x @ x.mT]
    yield "einsum", HEADS, [lambda x: torch.einsum("bhtd,bhte->bde", x, x)]
    yield "conv1d", SIGNAL, [nn.Conv1d(64, 64, 5)]
    yield "conv2d", IMAGE, [conv(64, 3)]
    yield "conv2d_1x1", IMAGE, [conv(128, 1)]
    yield "conv2d_depthwise", IMAGE, [conv(32, 3, groups=32)]
    yield "conv2d_dilated", IMAGE, [conv(32, 3, dilation=2)]
    yield "conv3d", VOLUME, [nn.Conv3d(16, 32, 3, bias=False)]
    yield "transposed1d", SIGNAL, [nn.ConvTranspose1d(64, 32, 4, 2, 1)]
    yield "transposed2d", IMAGE, [nn.ConvTranspose2d(32, 16, 4, 2, 1)]
    yield "transposed3d", VOLUME, [nn.ConvTranspose3d(16, 8, 3, 2, 1)]
    yield "max_pool", IMAGE, [nn.MaxPool2d(3, 2, 1)]
    yield "max_pool3d", VOLUME, [nn.MaxPool3d(2)]
    yield "average_pool", IMAGE, [nn.AvgPool2d(11)]
    yield "adaptive_pool", IMAGE, [nn.AdaptiveAvgPool2d(5)]
    yield "lp_pool", IMAGE, [nn.LPPool2d(2, 2)]
    yield "layer_norm", ROWS, [nn.LayerNorm(1024)]
    yield "rms_norm", ROWS, [nn.RMSNorm(1024)]
    yield "group_norm", IMAGE, [nn.GroupNorm(8, 32)]
    yield "instance_norm", IMAGE, [nn.InstanceNorm2d(32)]
    yield "batch_norm", IMAGE, [nn.BatchNorm2d(32)]
    yield "lrn", IMAGE, [nn.LocalResponseNorm(5)]
    yield "normalize", ROWS, [F.normalize]
    yield "softmax", ROWS, [nn.Softmax(1)]
    yield "log_softmax_channels", IMAGE, [nn.LogSoftmax(1)]
    for activation in nn.GELU, nn.SELU, nn.Mish, nn.Softplus, nn.Hardswish:
        yield activation.__name__.lower(), ROWS, [activation()]
    yield "atan", ROWS, [torch.atan]
    yield "small_relu", (4, 64), [nn.ReLU()]
    yield "sum_columns", ROWS, [lambda x: x.sum(0)]
    yield "variance_channels", IMAGE, [lambda x: x.var((0, 2, 3))]
    yield "logsumexp", ROWS, [lambda x: x.logsumexp(1)]
    yield "prod", ROWS, [lambda x: (1 + x / 64).prod(1)]
    yield "argmax", ROWS, [lambda x: x.argmax(1)]
    yield "topk", ROWS, [lambda x: x.topk(5)[0]]
    yield "cumsum", ROWS, [lambda x: x.cumsum(1)]
    yield "cumprod", ROWS, [lambda x: (1 + x / 64).cumprod(1)]
    yield "gather", ROWS, [lambda x: x.gather(1, places)]
    yield "scatter_add", ROWS, [lambda x: x.scatter_add(1, places, x)]
    yield "grid_sample", IMAGE, [lambda x: F.grid_sample(x, grid, align_corners=False)]
    yield "upsample", IMAGE, [nn.Upsample(scale_factor=2, mode="bilinear")]
    yield "upsample_nearest", IMAGE, [nn.Upsample(scale_factor=2)]
    yield "reflection_pad", IMAGE, [nn.ReflectionPad2d(3)]
    yield "cross_entropy", ROWS, [lambda x: F.cross_entropy(x, labels)]
    yield "huber_loss", ROWS, [lambda x: F.huber_loss(x[1:], x[:-1])]
    yield "attention", HEADS, [lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True)]
    yield "mlp", TOKENS, [nn.LayerNorm(256), nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256)]
    yield "glu", TOKENS, [nn.RMSNorm(256), nn.Linear(256, 1024), nn.GLU(), nn.Linear(512, 256)]
    yield "classifier", ROWS, [nn.Linear(1024, 100), nn.Hardtanh(), lambda x: x.logsumexp(1)]
    yield "conv_block", IMAGE, [conv(64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2)]
    yield "separable", IMAGE, [conv(32, 3, groups=32), nn.BatchNorm2d(32), nn.ReLU6(), conv(64, 1)]
    yield "conv_norm", IMAGE, [conv(32, 3), nn.GroupNorm(8, 32), nn.SiLU(), nn.AdaptiveAvgPool2d(1)]
    yield "decoder", IMAGE, [nn.ConvTranspose2d(32, 16, 2, 2), nn.InstanceNorm2d(16), nn.Tanh()]
    yield "shuffle", IMAGE, [conv(16, 3), nn.PixelShuffle(2), nn.PReLU()]
    yield "volume", VOLUME, [nn.Conv3d(16, 16, 3), nn.Softmax(1), nn.MaxPool3d(2), nn.Sigmoid()]
    yield (
        "squeeze_excite",
        IMAGE,
        [nn.AdaptiveAvgPool2d(1), conv(8, 1), nn.ReLU(), nn.Conv2d(8, 32, 1), nn.Sigmoid()],
    )
    yield (
        "signal",
        SIGNAL,
        [nn.Conv1d(64, 64, 3), nn.ELU(), nn.AvgPool1d(4), nn.Softmin(1), torch.cos],
    )
    yield "scores", ROWS, [nn.Linear(1024, 256), nn.Softmax(1), lambda x: x.cumsum(1), torch.log1p]
    yield (
        "head",
        VOLUME,
        [
            nn.Conv3d(16, 32, 1),
            nn.Mish(),
            nn.AvgPool3d(4),
            nn.Flatten(2),
            nn.LayerNorm(144),
            lambda x: x.amax(1),
        ],
    )


def made(shape: Sequence[int], layers: Sequence[Layer]) -> tuple[nn.Module, torch.Tensor]:
    return Chain(*layers), torch.randn(shape)


if __name__ == "__main__":
    torch.manual_seed(0)
    every = [Case(name, functools.partial(made, shape, layers)) for name, shape, layers in cases()]
    main(every, seconds=5, fallback=False, with_eager=True)
