"""Times llama.cpp on the decoder's weights, by its own benchmark and with flash attention."""

import argparse
import json
import subprocess
from collections.abc import Sequence
from pathlib import Path

import generate_text
import gguf

TYPES = {"f32": gguf.GGMLQuantizationType.F32, "u4": gguf.GGMLQuantizationType.Q4_0}


def convert(path: Path, matrices: gguf.GGMLQuantizationType) -> None:
    """The file has no tokeniser, which the benchmark does not need."""
    config, weights, _ = generate_text.download(generate_text.MODEL)
    width = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, array in weights.items():
        rows = array
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbours, rather than the two halves of a head.
            rows = array.reshape(-1, 2, width // 2, array.shape[1]).swapaxes(1, 2)
        kind = matrices if array.ndim == 2 else TYPES["f32"]
        data = gguf.quantize(rows.reshape(array.shape), kind)
        writer.add_tensor(names.get_name(name, (".weight",)), data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def report(arguments: argparse.Namespace, name: str, prompts: Sequence[int]) -> None:
    path = arguments.models / f"smollm2_{name}.gguf"
    if not path.exists():
        convert(path, TYPES[name])
    lengths = ",".join(map(str, prompts))
    command = [arguments.llama_bench, "-m", path, "-t", str(arguments.threads), "-o", "json"]
    command += ["-fa", "1", "--no-warmup"]
    for options in (f"-r 1 -p {lengths} -n 0", f"-r 2 -p 0 -n 32 -d {lengths}"):
        done = subprocess.run([*command, *options.split()], capture_output=True, check=True)
        for row in json.loads(done.stdout):
            label = f"prefill {row['n_prompt']}" if row["n_prompt"] else f"decode {row['n_depth']}"
            print(f"{name} {label}, tokens a second: llama.cpp {row['avg_ts']:.0f}", flush=True)
