"""Races five whole models, from their own libraries and with random weights; see torch_race.py.

Needs the `opsmith` package, PyTorch, torchvision and transformers.
"""

import functools
from collections.abc import Callable

import torch
import torchvision
import transformers as hf
from torch_race import Case, main
from transformers.models.whisper.modeling_whisper import WhisperEncoder

IMAGE = (1, 3, 224, 224)
tokens = functools.partial(torch.randint, 30000, (1, 128))

MODELS: dict[str, Callable[[], tuple[torch.nn.Module, torch.Tensor]]] = {
    "resnet50": lambda: (torchvision.models.resnet50(), torch.randn(IMAGE)),
    "vit_base": lambda: (hf.ViTModel(hf.ViTConfig()), torch.randn(IMAGE)),
    "bert_base": lambda: (hf.BertModel(hf.BertConfig()), tokens()),
    # The configuration's defaults are Whisper-tiny's.
    "whisper_tiny_encoder": lambda: (WhisperEncoder(hf.WhisperConfig()), torch.randn(1, 80, 3000)),
    "distilgpt2": lambda: (hf.GPT2LMHeadModel(hf.GPT2Config(n_layer=6, use_cache=False)), tokens()),
}

if __name__ == "__main__":
    cases = [
        Case(name + " frozen" * freeze, make, freeze)
        for freeze in (True, False)
        for name, make in MODELS.items()
    ]
    main(cases, seconds=0, fallback=True, with_eager=False)
