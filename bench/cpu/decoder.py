"""Compares the decoder of examples/generate_text.py with ONNX Runtime, on the same files.

Both sides write their caches in place. The names are f32 and u4, which has MatMulNBits with
accuracy_level=4. `tokens` instead compares 128 greedy tokens with PyTorch's.
"""

import argparse
import functools
import logging
import tempfile
import time
from pathlib import Path
from typing import Any

import decoder_llama
import generate_text
import numpy as np
import onnx
import opsmith
import ort_peer
from library import Array, aligned
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from paired import Call, Result, argument_parser, build_library, compare, measure_all, verify

PEER = "ONNX Runtime"
PROMPTS = (64, 2048)
ROOM = 2176
# Of the logits. Activations that are rounded to 8 bits can round the other way.
TOLERANCES = {"f32": 1e-4, "u4": 0.15}
LONG_ROUNDS = 3

# Importing the quantiser turns on every library's progress messages.
logging.disable(logging.INFO)


def model_file(folder: Path, name: str) -> Path:
    path = folder.resolve() / f"smollm2_{name}.onnx"
    if not path.exists():
        config, weights, _ = generate_text.download(generate_text.MODEL)
        model = generate_text.decoder(config, weights, ROOM)
        if name == "u4":
            quantiser = MatMulNBitsQuantizer(
                model, block_size=32, is_symmetric=True, accuracy_level=4
            )
            quantiser.process()
            model = quantiser.model.model
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(model, path)
    return path


def compiled(model: Path, folder: str, arguments: argparse.Namespace) -> Path:
    path = Path(folder, "model.so")
    typical = ",".join(map(str, (1, *PROMPTS)))
    workload = [str(model), f"--dim=T=1..{max(PROMPTS)}", f"--typical=T={typical}"]
    build_library(arguments, workload, path, arguments.threads, arguments.seconds)
    return path


class Side:
    """Memory for the logits and the caches, in the order of the model's ports."""

    def __init__(self, session: Any) -> None:
        self.outputs = {
            port.name: aligned(np.zeros(port.shape, np.float32)) for port in session.get_outputs()
        }
        self.logits, *self._caches = self.outputs.values()
        self._names = [port.name for port in session.get_inputs()]

    def inputs(self, tokens: Array, length: int) -> dict[str, Array]:
        arrays = [tokens[np.newaxis], np.array([length], np.int32), *self._caches]
        return dict(zip(self._names, arrays, strict=True))


class Ours(Side):
    def __init__(self, session: Any, path: Path) -> None:
        super().__init__(session)
        self._library = opsmith.load(path)

    def call(self, tokens: Array, length: int) -> Call:
        bound: Call = self._library.bind(*self.inputs(tokens, length).values(), out=self.outputs)
        return bound


class Theirs(Side):
    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._session = session

    def call(self, tokens: Array, length: int) -> Call:
        inputs = self.inputs(tokens, length)
        bound = ort_peer.bind(self._session, inputs, self.outputs)
        # This keeps the inputs alive.
        return lambda: (bound(), inputs)


def time_once(call: Call) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e6


def measure(name: str, arguments: argparse.Namespace) -> list[Result]:
    model = model_file(arguments.models, name)
    session = ort_peer.session(model, arguments.threads, {})
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Ours(session, compiled(model, folder, arguments)), Theirs(session)
    _, _, tokeniser = generate_text.download(generate_text.MODEL)
    text = np.resize(tokeniser.encode(argparse.__doc__).ids, ROOM)
    few_rounds = argparse.Namespace(**{**vars(arguments), "rounds": LONG_ROUNDS})
    results = []
    for prompt in PROMPTS:
        for kind, first, end in (("prefill", 0, prompt), ("decode", prompt, prompt + 1)):
            label, tokens = f"{name} {kind} {prompt}", text[first:end]
            sides = {"opsmith": ours.call(tokens, end), PEER: theirs.call(tokens, end)}
            if len(tokens) == max(PROMPTS):
                result = compare(name, label, sides, [PEER], few_rounds, timer=time_once)
            else:
                result = compare(name, label, sides, [PEER], arguments)
            verify(label, ours.logits, theirs.logits, TOLERANCES[name])
            rates = (
                f"{side} {len(tokens) * 1e6 / us:.0f}" for side, us in result.microseconds.items()
            )
            print(f"{label}, tokens a second:", ", ".join(rates), flush=True)
            results.append(result)
    if arguments.llama_bench:
        decoder_llama.report(arguments, name, PROMPTS)
    return results


def compare_tokens(arguments: argparse.Namespace) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    count = 128
    _, _, tokeniser = generate_text.download(generate_text.MODEL)
    prompt = tokeniser.encode(generate_text.CHAT.format("Tell me a long story about a fox.")).ids
    with tempfile.TemporaryDirectory() as folder:
        library = opsmith.load(compiled(model_file(arguments.models, "f32"), folder, arguments))
    ours = list(generate_text.generate(library, prompt, count))
    model = AutoModelForCausalLM.from_pretrained(generate_text.MODEL, dtype=torch.float32)
    ids = torch.tensor([prompt])
    # Without a mask, the end of the user's turn would be taken for padding.
    options = {"attention_mask": torch.ones_like(ids), "do_sample": False, "eos_token_id": None}
    theirs = model.generate(ids, max_new_tokens=count, **options)[0, len(prompt) :].tolist()
    if ours != theirs:
        raise SystemExit(f"the tokens differ:\n{ours}\n{theirs}")
    print(f"all {count} tokens are PyTorch's")


def main() -> None:
    parser = argument_parser(__doc__, seconds=30, resumable=True)
    parser.add_argument("--models", type=Path, default=Path("build/models"))
    parser.add_argument("--llama-bench", type=Path, help="that program, to time llama.cpp too")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*TOLERANCES, "tokens"}:
        parser.error(f"unknown names: {', '.join(sorted(unknown))}")
    if "tokens" in arguments.names:
        compare_tokens(arguments)
    cases = [
        f"{name} {kind} {prompt}"
        for name in arguments.names or TOLERANCES
        for prompt in PROMPTS
        for kind in ("prefill", "decode")
        if name in TOLERANCES
    ]
    # A decoding step needs the cache that its prefill leaves.
    of_model = functools.cache(lambda name: {row.name: row for row in measure(name, arguments)})
    measure_all(cases, lambda case: of_model(case.split()[0])[case], arguments)


if __name__ == "__main__":
    main()
