"""Generates text with a Llama-like model. One library takes the prompt and then each new token.

pip install opsmith onnx huggingface_hub tokenizers safetensors torch
python generate_text.py "Why is the sky blue?" --tune 60
"""

import argparse
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import opsmith
from onnx import TensorProto, helper, numpy_helper

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


def decoder(config: Mapping[str, Any], weights: Mapping[str, Any], room: int) -> onnx.ModelProto:
    """Takes T more tokens into caches with room for that many, and gives the last one's logits."""
    graph = helper.make_graph([], "decoder", [], [])

    def apply(op: str, *inputs: Any, outputs: Sequence[str] = (), **attributes: Any) -> str:
        name = f"{op}{len(graph.node)}"
        names = [x if isinstance(x, str) else f"{name}_{at}" for at, x in enumerate(inputs)]
        for label, x in zip(names, inputs, strict=True):
            if not isinstance(x, str):
                graph.initializer.append(numpy_helper.from_array(np.asarray(x), label))
        graph.node.append(helper.make_node(op, names, [name, *outputs], name, **attributes))
        return name

    def linear(x: str, *names: str) -> str:
        return apply("MatMul", x, np.concatenate([weights[f"{name}.weight"] for name in names]).T)

    def norm(x: str, name: str) -> str:
        scale, epsilon = weights[f"{name}.weight"], config["rms_norm_eps"]
        return apply("SimplifiedLayerNormalization", x, scale, epsilon=epsilon)

    heads, groups = config["num_attention_heads"], config["num_key_value_heads"]
    width = config["hidden_size"] // heads
    rates = config["rope_theta"] ** -(np.arange(0, width, 2) / width)
    angles = np.outer(np.arange(room, dtype=np.float32), rates.astype(np.float32))
    for name, table in (("cos", np.cos(angles)), ("sin", np.sin(angles))):
        graph.initializer.append(numpy_helper.from_array(table, name))
    declare = helper.make_tensor_value_info
    graph.input.append(declare("tokens", TensorProto.INT64, [1, "T"]))
    graph.input.append(declare("length", TensorProto.INT32, [1]))  # with the new tokens
    graph.output.append(declare("logits", TensorProto.FLOAT, [1, 1, config["vocab_size"]]))

    last = apply("Sub", "length", np.int32(1))
    x = apply("Gather", weights["model.embed_tokens.weight"], "tokens")
    for number in range(config["num_hidden_layers"]):
        layer = f"model.layers.{number}"
        past, present = ([f"{when}_{kv}{number}" for kv in "kv"] for when in ("past", "present"))
        for ports, names in ((graph.input, past), (graph.output, present)):
            ports.extend(declare(n, TensorProto.FLOAT, [1, groups, room, width]) for n in names)
        y = norm(x, f"{layer}.input_layernorm")
        y = linear(y, *(f"{layer}.self_attn.{part}_proj" for part in "qkv"))
        y = apply(
            "GroupQueryAttention",
            *(y, "", "", *past, last, "length", "cos", "sin"),
            outputs=present,
            domain="com.microsoft",
            num_heads=heads,
            kv_num_heads=groups,
            do_rotary=1,
        )
        x = apply("Add", x, linear(y, f"{layer}.self_attn.o_proj"))
        y = norm(x, f"{layer}.post_attention_layernorm")
        gate = linear(y, f"{layer}.mlp.gate_proj")
        gate = apply("Mul", gate, apply("Sigmoid", gate))
        y = apply("Mul", gate, linear(y, f"{layer}.mlp.up_proj"))
        x = apply("Add", x, linear(y, f"{layer}.mlp.down_proj"))
    x = norm(apply("Gather", x, [-1], axis=1), "model.norm")
    linear(x, "lm_head" if "lm_head.weight" in weights else "model.embed_tokens")
    graph.node[-1].output[0] = "logits"
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def generate(library: opsmith.Library, prompt: Sequence[int], count: int) -> Iterator[int]:
    """Takes the likeliest token each time. The caches are written in place."""
    past = {
        name: np.zeros(library.inputs[name].shape, np.float32) for name in library.replaces.values()
    }
    present = {output: past[name] for output, name in library.replaces.items()}
    tokens, length = list(prompt), 0
    for _ in range(count):
        length += len(tokens)
        logits, *_ = library(np.array([tokens]), np.array([length], np.int32), **past, out=present)
        tokens = [int(logits.argmax())]
        yield tokens[0]


def download(model: str) -> tuple[dict[str, Any], dict[str, Any], Any]:
    """The configuration, the weights in float32, and the tokeniser."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from tokenizers import Tokenizer

    config = json.loads(Path(hf_hub_download(model, "config.json")).read_text())
    tensors = load_file(hf_hub_download(model, "model.safetensors"))
    weights = {name: tensor.float().numpy() for name, tensor in tensors.items()}
    return config, weights, Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question")
    parser.add_argument("--tokens", type=int, default=128, help="the most to generate")
    parser.add_argument("--tune", type=int, default=0, metavar="SECONDS")
    arguments = parser.parse_args()

    config, weights, tokeniser = download(MODEL)
    prompt = tokeniser.encode(CHAT.format(arguments.question)).ids
    room = 512 * (1 + (len(prompt) + arguments.tokens) // 512)
    with tempfile.TemporaryDirectory() as folder:
        model, library = Path(folder, "decoder.onnx"), Path(folder, "decoder.so")
        onnx.save(decoder(config, weights, room), model)
        if arguments.tune:
            opsmith.tune(model, dims={"T": (1, room)}, time=arguments.tune)
        opsmith.compile(model, library, dims={"T": (1, room)})
        for token in generate(opsmith.load(library), prompt, arguments.tokens):
            if token == config["eos_token_id"]:
                break
            print(tokeniser.decode([token]), end="", flush=True)
    print()


if __name__ == "__main__":
    main()
