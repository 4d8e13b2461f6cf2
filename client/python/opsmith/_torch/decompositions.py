"""Definitions in simpler operators, for those of PyTorch's fused operators that have none."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_KEY_PADDING = 1


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Any mask that is not 0 hides a key, and a query that sees none gives NaN."""
    parts = zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    q, k, v = (F.linear(*each).unflatten(2, (heads, -1)).transpose(1, 2) for each in parts)
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        mask = mask[:, None, None] if mask_type == _KEY_PADDING else mask
        scores = scores.masked_fill(mask.bool(), -torch.inf)
    weights = scores.softmax(-1)
    result = F.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, weights.mean(1) if average_weights else weights


def _encoder_layer(x: Tensor, *args: Any) -> Tensor:
    attention, (use_gelu, norm_first, eps), rest = args[:6], args[6:9], args[9:]
    norms, (up, down) = (rest[0:2], rest[2:4]), (rest[4:6], rest[6:8])
    mask, mask_type, *_ = *rest[8:], None, None

    def attend(x: Tensor) -> Tensor:
        operands: list[Any] = [x, x, x, *attention, mask, False, False, mask_type]
        return _multi_head_attention(*operands)[0]

    def feed_forward(x: Tensor) -> Tensor:
        return F.linear((F.gelu if use_gelu else F.relu)(F.linear(x, *up)), *down)

    for block, norm in zip((attend, feed_forward), norms, strict=True):
        if norm_first:
            x = x + block(F.layer_norm(x, x.shape[-1:], *norm, eps))
        else:
            x = F.layer_norm(x + block(x), x.shape[-1:], *norm, eps)
    return x


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten._native_multi_head_attention.default: _multi_head_attention,
    torch.ops.aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
