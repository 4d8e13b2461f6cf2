"""Translations of products, convolutions, pools, norms and attention."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from opsmith._torch.writer import (
    Value,
    Writer,
    at,
    indices,
    narrowed,
    need,
    ranges,
    reshaped,
    translates,
    type_name,
    typed,
)

Sizes = Sequence[int]


def _call(operator: str, *operands: object, **named: object) -> str:
    """Leaves out what is None."""
    keywords = [f"{name}={value}" for name, value in named.items() if value is not None]
    return f"{operator}({', '.join([*map(str, operands), *keywords])})"


def _each(sizes: Sizes | int, count: int) -> list[int]:
    given = [sizes] if isinstance(sizes, int) else list(sizes)
    return given * count if len(given) == 1 else given


def _need_floats(x: Value) -> None:
    need(x.dtype.is_floating_point, f"its operands are {x.dtype}")


@translates("mm bmm mv dot matmul")
def _matmul(w: Writer, out: Value, a: Value, b: Value) -> str:
    need(a.dtype == b.dtype == out.dtype, "its types differ")
    product = f"matmul({a}, {b})"
    return f"{type_name(a.dtype)}({product})" if a.dtype.itemsize == 1 else product


@translates("_int_mm")
def _int_mm(w: Writer, out: Value, a: Value, b: Value) -> str:
    return f"matmul({a}, {b})"


@translates("addmm.default baddbmm.default addmv")
def _addmm(
    w: Writer, out: Value, bias: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1
) -> str:
    product = _matmul(w, out, a, b) + (f" * {typed(alpha, out.dtype)}" if alpha != 1 else "")
    if beta == 0:
        return product
    return f"{product} + {bias}" + (f" * {typed(beta, out.dtype)}" if beta != 1 else "")


@translates("convolution")
def _convolution(
    w: Writer,
    out: Value,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> str:
    _need_floats(x)
    count = x.rank - 2
    return _call(
        "conv_transpose" if transposed else f"conv{count}d",
        x,
        weight,
        b=bias,
        strides=_each(stride, count),
        pads=_each(padding, count),
        dilations=_each(dilation, count),
        output_padding=_each(output_padding, count) if transposed else None,
        group=groups,
    )


@translates("torchvision::deform_conv2d")
def _deform_conv2d(
    w: Writer, out: Value, x: Value, weight: Value, offset: Value, mask: Value, bias: Value, *n: int
) -> str:
    groups, offset_groups, use_mask = n[6:]
    window = {"strides": list(n[0:2]), "pads": list(n[2:4]), "dilations": list(n[4:6])}
    return _call(
        "deform_conv2d",
        *(x, weight, offset, bias),
        mask=mask if use_mask else None,
        **window,
        group=groups,
        offset_group=offset_groups,
    )


def _pooled(operator: str, x: Value, out: Value, count: int, **attributes: object) -> str:
    """PyTorch's pools also take an image with no batch axis."""
    batched = reshaped(x, (1, *x.shape)[-count - 2 :])
    return reshaped(_call(operator, batched, **attributes), out.shape)


def _taps(x: Value, places: Sequence[str]) -> str:
    """Reads `x` at these places on its last axes."""
    return at(x, [*indices(x.rank - len(places)), *places])


def _place_of_max(
    w: Writer, x: Value, best: str, shape: Sizes, kernel: Sizes, places: Sequence[str], inside: str
) -> str:
    """The flat place of the first maximum of each window, or of its last NaN."""
    flat = "0"
    for place, extent in zip(places, x.shape[-len(places) :], strict=True):
        flat = f"({flat}) * {extent} + {place}"
    tap, peak, window = _taps(x, places), at(best, indices(x.rank)), ranges(kernel, "k")
    is_peak = f"{inside} and ({tap} else nan) == {peak}"
    first = w.formula(shape, f"min({window}) select({is_peak}, {flat}, {math.prod(x.shape)})")
    last = w.formula(shape, f"max({window}) select({inside} and is_nan({tap} else 0), {flat}, 0)")
    return f"i64(where(is_nan({best}), {last}, {first}))"


def _max_pool(count: int) -> Callable[..., Any]:
    def translation(
        w: Writer,
        out: Any,
        x: Value,
        kernel: Sizes,
        stride: Sizes = (),
        padding: Sizes = (0,),
        dilation: Sizes = (1,),
        ceil_mode: bool = False,
    ) -> Any:
        _need_floats(x)
        y = out if isinstance(out, Value) else out[0]
        sizes = [_each(each, count) for each in (kernel, stride or kernel, padding, dilation)]
        places, ends = [], []
        for tap, (k, s, p, d) in enumerate(zip(*sizes, strict=True)):
            axis = x.rank - count + tap
            places.append(f"(i{axis} * {s} + k{tap} * {d} - {p})")
            reach = (y.shape[axis] - 1) * s + (k - 1) * d + 1 - p - x.shape[axis]
            ends.append(max(p, reach) if ceil_mode else p)
        window = {"kernel_shape": sizes[0], "strides": sizes[1], "dilations": sizes[3]}
        best = w.let(_pooled("max_pool", x, y, count, **window, pads=sizes[2] + ends))
        if out is y:
            return best
        return best, _place_of_max(w, x, best, y.shape, sizes[0], places, "bool(1)")

    return translation


def _average_pool(count: int) -> Callable[..., str]:
    def translation(
        w: Writer,
        out: Value,
        x: Value,
        kernel: Sizes,
        stride: Sizes = (),
        padding: Sizes = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> str:
        _need_floats(x)
        kernel, stride, padding = (_each(n, count) for n in (kernel, stride or kernel, padding))
        if not ceil_mode and divisor_override is None:
            window = {"kernel_shape": kernel, "strides": stride, "pads": padding}
            counted = int(count_include_pad)
            return _pooled("average_pool", x, out, count, **window, count_include_pad=counted)
        places, lengths = [], []
        for tap, (k, s, p) in enumerate(zip(kernel, stride, padding, strict=True)):
            axis, margin = x.rank - count + tap, p if count_include_pad else 0
            start = f"i{axis} * {s} - {p}"
            places.append(f"{start} + k{tap}")
            lengths.append(
                f"(min({start} + {k}, {x.shape[axis] + margin}) - max({start}, {-margin}))"
            )
        total = f"sum({ranges(kernel, 'k')}) f32({_taps(x, places)} else 0)"
        divisor = divisor_override or " * ".join(lengths)
        return narrowed(w.formula(out.shape, f"({total}) / f32({divisor})"), x.dtype)

    return translation


def _adaptive_average_pool(count: int) -> Callable[..., str]:
    def translation(w: Writer, out: Value, x: Value, size: Sizes) -> str:
        _need_floats(x)
        if math.prod(size) == 1:
            return f"reduce_mean({x}, axes={list(range(-count, 0))})"
        return _pooled("adaptive_average_pool", x, out, count, output_size=list(size))

    return translation


def _adaptive_max_pool(count: int) -> Callable[..., tuple[str, str]]:
    def translation(w: Writer, out: Sequence[Value], x: Value, size: Sizes) -> tuple[str, str]:
        _need_floats(x)
        y = out[0]
        need(not y.fault, y.fault)
        kernel, places, inside = [], [], []
        for tap, axis in enumerate(range(x.rank - count, x.rank)):
            n, m = x.shape[axis], y.shape[axis]
            kernel.append(max(-(-(i + 1) * n // m) - i * n // m for i in range(m)))
            places.append(f"(i{axis} * {n} / {m} + k{tap})")
            inside.append(f"{places[-1]} < (i{axis} * {n} + {n + m - 1}) / {m}")
        best = w.let(_pooled("adaptive_max_pool", x, y, count, output_size=list(size)))
        return best, _place_of_max(w, x, best, y.shape, kernel, places, " and ".join(inside))

    return translation


for _n in 1, 2, 3:
    translates(f"max_pool{_n}d max_pool{_n}d_with_indices")(_max_pool(_n))
    translates(f"avg_pool{_n}d")(_average_pool(_n))
    translates(f"_adaptive_avg_pool{_n}d adaptive_avg_pool{_n}d")(_adaptive_average_pool(_n))
    translates(f"adaptive_max_pool{_n}d")(_adaptive_max_pool(_n))


# The norms give only their first result. A graph that uses another gets PyTorch's decomposition.


@translates("native_layer_norm")
def _layer_norm(
    w: Writer, out: Any, x: Value, shape: Sizes, scale: Any, bias: Any, eps: float
) -> str:
    return _call("layer_norm", x, w=scale, b=bias, axis=-len(shape), epsilon=eps)


@translates("rms_norm _fused_rms_norm")
def _rms_norm(
    w: Writer, out: Any, x: Value, shape: Sizes, scale: Any = None, eps: float | None = None
) -> str:
    epsilon = torch.finfo(torch.float32).eps if eps is None else eps
    return _call("rms_norm", x, w=scale, axis=-len(shape), epsilon=epsilon)


@translates("native_group_norm")
def _group_norm(w: Writer, out: Any, x: Value, scale: Any, bias: Any, *numbers: float) -> str:
    groups, eps = numbers[-2:]
    image = reshaped(x, (*x.shape, 1)[: max(x.rank, 3)])
    return reshaped(
        _call("group_norm", image, w=scale, b=bias, num_groups=groups, epsilon=eps), x.shape
    )


@translates("_native_batch_norm_legit_no_training")
def _batch_norm(
    w: Writer, out: Any, x: Value, scale: Any, bias: Any, mean: Value, var: Value, *numbers: float
) -> str:
    ones, zeros = (f"expand(f32({number}), shape={list(mean.shape)})" for number in (1, 0))
    return _call("batch_norm", x, scale or ones, bias or zeros, mean, var, epsilon=numbers[-1])


@translates("_native_batch_norm_legit.no_stats")
def _instance_norm(
    w: Writer,
    out: Any,
    x: Value,
    scale: Any,
    bias: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> str:
    """PyTorch spells an instance norm as the batch norm of one sample with many channels."""
    need(training and x.shape[0] == 1, "it normalises over a batch")
    return _group_norm(w, out, x, scale, bias, x.shape[1], eps)


@translates("scaled_dot_product_attention")
def _attention(
    w: Writer,
    out: Any,
    q: Value,
    k: Value,
    v: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> str:
    need(dropout_p == 0, "it draws random numbers")
    need(q.rank == k.rank == v.rank == 4, "its operands do not have four axes")
    same_batch = q.shape[0] == k.shape[0] and k.shape[:2] == v.shape[:2]
    need(same_batch and q.shape[1] % k.shape[1] == 0, "its operands broadcast")
    need(not (is_causal and attn_mask), "it has two masks")
    mask: object = attn_mask
    if is_causal and q.shape[2] != k.shape[2]:
        # In PyTorch the first query sees the first key, and not the last one the last.
        mask, is_causal = w.formula((q.shape[2], k.shape[2]), "i1 <= i0"), False
    return _call("attention", q, k, v, mask=mask, causal=int(is_causal), scale=scale)


@translates("_scaled_dot_product_flash_attention_for_cpu")
def _cpu_attention(
    w: Writer,
    out: Any,
    q: Value,
    k: Value,
    v: Value,
    dropout_p: float = 0,
    is_causal: bool = False,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> str:
    return _attention(w, out, q, k, v, attn_mask, dropout_p, is_causal, scale)


@translates("_scaled_dot_product_flash_attention.default")
def _flash_attention(
    w: Writer, out: Any, q: Value, k: Value, v: Value, *flags: Any, scale: float | None = None
) -> str:
    dropout, is_causal, *_ = *flags, False, False
    need(not is_causal or q.shape[2] == k.shape[2], "its causal mask is not square")
    return _attention(w, out, q, k, v, None, dropout, is_causal, scale)


@translates("_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention")
def _biased_attention(w: Writer, out: Any, *args: Any, scale: float | None = None) -> str:
    q, k, v, bias, _, dropout, is_causal, *_ = *args, False, False
    return _attention(w, out, q, k, v, bias, dropout, is_causal, scale)
