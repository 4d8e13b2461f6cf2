"""Caches that are written in place, ONNX's operators for them, and the example that generates."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import opsmith
import pytest
from onnx import helper, numpy_helper
from support import ROOT, random

EXAMPLE = runpy.run_path(str(ROOT / "examples/generate_text.py"))
HEADS, GROUPS, WIDTH = 4, 2, 16


def load(workload, **options):
    path = Path(f"model{len(list(Path().glob('*.so')))}.so")
    opsmith.compile(workload, path, progress=False, **options)
    return opsmith.load(path)


def one_node(op, inputs, outputs, shapes=(), **attributes):
    """`shapes` declares ports; an input's is otherwise that of its value. None leaves one out."""
    shapes = dict(shapes)
    ports = [
        helper.make_tensor_value_info(
            name, numpy_helper.from_array(value).data_type, shapes.get(name, value.shape)
        )
        for name, value in inputs.items()
        if value is not None
    ]
    results = [helper.make_tensor_value_info(name, 1, shapes.get(name)) for name in outputs]
    names = ["" if value is None else name for name, value in inputs.items()]
    node = helper.make_node(op, names, outputs, "node", **attributes)
    opsets = [helper.make_opsetid("", 24), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "one", ports, results)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def rotated(x, cos, sin):
    a, b = np.split(x, 2, -1)
    return np.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


def attend(q, k, v, window=1 << 30, cap=0):
    """Causal, on [head, token, width]."""
    k, v = (np.repeat(x, len(q) // len(x), 0) for x in (k, v))
    scores = q @ k.swapaxes(1, 2) / np.sqrt(q.shape[-1])
    scores = cap * np.tanh(scores / cap) if cap else scores
    lead = np.arange(-q.shape[1], 0)[:, None] - np.arange(-k.shape[1], 0)
    weights = np.exp(np.where((lead >= 0) & (lead < window), scores, -np.inf))
    return weights / weights.sum(-1, keepdims=True) @ v


def split(x):
    return x.reshape(len(x), -1, WIDTH).swapaxes(0, 1)


def joined(x):
    return x.swapaxes(0, 1).reshape(x.shape[1], -1)


def test_out_writes_a_cache_in_place():
    write = load("input x = f32[6,4]; input u = f32[2,4]; input at = i32[]\n"
                 "y = update_slice(x, u, at); z = 2 * u; output y, z")  # fmt: skip
    assert write.replaces == {"y": "x"}
    assert "may replace inputs[0]" in Path("model0.h").read_text()
    x, u, at = np.zeros((6, 4), np.float32), np.ones((2, 4), np.float32), np.int32(3)
    assert write(x, u, at)[0].sum() == 8
    assert not x.any()
    z = np.empty_like(u)
    results = write(x, u, at, out={"y": x, "z": z})
    assert results[0] is x
    assert results[1] is z
    assert x[:, 0].tolist() == [0, 0, 0, 1, 1, 0]
    assert (z == 2).all()

    frozen = x.copy()
    frozen.flags.writeable = False
    strided = np.zeros((6, 8), np.float32)[:, ::2]
    for cache, out, message in [
        (x, {"z": u}, "overlap"),
        (x, {"y": x, "z": x[:2]}, "overlap"),
        (x, {"w": x}, "the outputs are"),
        (x, {"z": x}, "must be float32"),
        (x, x, "must map names"),
        (frozen, {"y": frozen}, "writable"),
        (strided, {"y": strided}, "contiguous"),
    ]:
        with pytest.raises(opsmith.InputError, match=message):
            write(cache, u, at, out=out)


@pytest.mark.parametrize("op", ["TensorScatter", "ScatterND"])
def test_onnx_scatters_write_in_place_at_any_extent(op):
    def operands(count, start):
        update, cache = random(1, count, 5), np.zeros((1, 8, 5), np.float32)
        if op == "TensorScatter":
            return {"x": cache, "u": update, "at": np.array([start])}
        return {"x": cache, "at": np.array([[[0, start + i] for i in range(count)]]), "u": update}

    shapes = {"u": [1, "T", 5], "at": [1, "T", 2] if op == "ScatterND" else [1]}
    write = load(one_node(op, operands(2, 0), ["y"], shapes), dims={"T": (1, 4)})
    for count, start in [(1, 7), (4, 2)]:
        given = operands(count, start)
        write(**given, out={"y": given["x"]})
        expected = np.pad(given["u"], [(0, 0), (start, 8 - start - count), (0, 0)])
        np.testing.assert_array_equal(given["x"], expected)
    with pytest.raises(opsmith.InputError, match=r"'node'.*outside"):
        write(**operands(3, 6))


@pytest.mark.parametrize("grows", [False, True])
def test_grouped_query_attention(grows):
    def operands(tokens, past, lengths):
        caches = random(2, 2, GROUPS, past, WIDTH, seed=1)
        for entry, length in enumerate(lengths):
            caches[:, entry, :, length - tokens :] = np.nan
        angles = random(64, WIDTH // 2)
        return {
            "q": random(2, tokens, HEADS * WIDTH),
            "k": random(2, tokens, GROUPS * WIDTH, seed=2),
            "v": random(2, tokens, GROUPS * WIDTH, seed=3),
            "past_k": caches[0],
            "past_v": caches[1],
            "last": np.array(lengths, np.int32) - 1,
            "total": np.array(max(lengths), np.int32),
            "cos": np.cos(angles),
            "sin": np.sin(angles),
        }

    shapes = {name: [2, "T", WIDTH * n] for name, n in (("q", HEADS), ("k", GROUPS), ("v", GROUPS))}
    for kind in "kv":
        shapes[f"past_{kind}"] = [2, GROUPS, "P", WIDTH]
        shapes[f"present_{kind}"] = [2, GROUPS, "total" if grows else "P", WIDTH]
    attributes = {"num_heads": HEADS, "kv_num_heads": GROUPS, "do_rotary": 1}
    attributes |= {"local_window_size": 9, "softcap": 2.0, "domain": "com.microsoft"}
    outputs = ["y", "present_k", "present_v"]
    model = one_node("GroupQueryAttention", operands(1, 1, [1, 1]), outputs, shapes, **attributes)
    call = load(model, dims={"T": (1, 20), "P": (0, 40) if grows else 40})
    assert call.replaces == ({} if grows else {"present_k": "past_k", "present_v": "past_v"})
    for tokens, lengths in [(20, [20, 20]), (1, [33, 4]), (3, [40, 7])]:
        given = operands(tokens, max(lengths) - tokens if grows else 40, lengths)
        y, present_k, present_v = call(**given)
        for entry, length in enumerate(lengths):
            start = length - tokens
            angles = given["cos"][start:length], given["sin"][start:length]
            q, k, v = (split(given[name][entry]) for name in "qkv")
            k = np.concatenate([given["past_k"][entry, :, :start], rotated(k, *angles)], 1)
            v = np.concatenate([given["past_v"][entry, :, :start], v], 1)
            expected = joined(attend(rotated(q, *angles), k, v, window=9, cap=2))
            np.testing.assert_allclose(y[entry], expected, atol=1e-5)
            np.testing.assert_allclose(present_k[entry, :, :length], k, atol=1e-6)
            np.testing.assert_array_equal(present_v[entry, :, :length], v)
    with pytest.raises(opsmith.InputError, match=r"'node'.*outside"):
        call(**given | {"last": np.array([40, 6], np.int32)})


def next_token(weights, tokens):
    """A Llama of two layers, from the whole sequence."""

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weights[f"{name}.weight"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T

    angles = np.outer(np.arange(len(tokens)), 100.0 ** -(np.arange(0, WIDTH, 2) / WIDTH))
    x = weights["model.embed_tokens.weight"][tokens].astype(np.float64)
    for layer in ("model.layers.0", "model.layers.1"):
        y = norm(x, f"{layer}.input_layernorm")
        q, k, v = (split(linear(y, f"{layer}.self_attn.{part}_proj")) for part in "qkv")
        q, k = (rotated(each, np.cos(angles), np.sin(angles)) for each in (q, k))
        x = x + linear(joined(attend(q, k, v)), f"{layer}.self_attn.o_proj")
        y = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = (linear(y, f"{layer}.mlp.{part}_proj") for part in ("gate", "up"))
        x = x + linear(gate / (1 + np.exp(-gate)) * up, f"{layer}.mlp.down_proj")
    return int(linear(norm(x[-1], "model.norm"), "lm_head").argmax())


def test_the_example_generates_what_whole_passes_do():
    size, shared = HEADS * WIDTH, GROUPS * WIDTH
    shapes = {"model.embed_tokens": (50, size), "lm_head": (50, size), "model.norm": (size,)}
    for layer in ("model.layers.0", "model.layers.1"):
        shapes |= {f"{layer}.{name}_layernorm": (size,) for name in ("input", "post_attention")}
        for part, rows in zip("qkvo", (size, shared, shared, size), strict=True):
            shapes[f"{layer}.self_attn.{part}_proj"] = (rows, size)
        shapes |= {f"{layer}.mlp.{part}_proj": (96, size) for part in ("gate", "up")}
        shapes[f"{layer}.mlp.down_proj"] = (size, 96)
    weights = {
        f"{name}.weight": random(*shape, seed=seed) / (6 if len(shape) == 2 else 1)
        for seed, (name, shape) in enumerate(shapes.items())
    }
    config = {"num_attention_heads": HEADS, "num_key_value_heads": GROUPS, "hidden_size": size}
    config |= {"num_hidden_layers": 2, "vocab_size": 50, "rms_norm_eps": 1e-5, "rope_theta": 100.0}
    onnx.save(EXAMPLE["decoder"](config, weights, 64), "decoder.onnx")
    library = load("decoder.onnx", dims={"T": (1, 64)})
    assert len(library.replaces) == 4
    tokens = list(range(37))
    for token in EXAMPLE["generate"](library, tokens.copy(), 20):
        assert token == next_token(weights, tokens)
        tokens.append(token)
    assert len(set(tokens[37:])) > 5
