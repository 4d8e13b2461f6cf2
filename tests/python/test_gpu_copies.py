"""NumPy arrays and a CUDA library. CTest runs it with tests/cuda_double as the driver."""

from pathlib import Path

import numpy as np
import opsmith
import pytest
from support import random


def test_arrays_travel_to_the_gpu_and_back(monkeypatch):
    monkeypatch.setenv("CUDA_DOUBLE_RELU", "1000")
    monkeypatch.setenv("CUDA_DOUBLE_LOG", "calls.txt")
    opsmith.compile("relu(f32[1000])", "model.so", target="cuda:sm_90")
    call = opsmith.load("model.so")
    for seed in range(2):
        x = random(1000, seed=seed)
        assert (call(x) == np.maximum(x, 0)).all()
    del call
    calls = Path("calls.txt").read_text()
    assert calls.count("cuMemAlloc") == calls.count("cuMemFree") == 2
    assert calls.count("CtxRetain") == calls.count("CtxRelease") > 0
    with pytest.raises(opsmith.Error, match="cannot open CUDA device 99"):
        opsmith.load("model.so", device=99)
