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


def test_only_the_calls_own_extents_travel(monkeypatch):
    opsmith.compile("dim T = 0..1000; relu(f32[T])", "model.so", target="cuda:sm_90")
    call = opsmith.load("model.so")
    monkeypatch.setenv("CUDA_DOUBLE_LOG", "calls.txt")
    assert call(random(0)).shape == (0,)
    assert "cuMemcpy" not in Path("calls.txt").read_text()
    assert [call(random(size)).size for size in (7, 1000)] == [7, 1000]
    assert Path("calls.txt").read_text().count("cuMemAlloc") == 2


@pytest.mark.parametrize("served", [False, True])
def test_a_failed_jobs_exception_carries_the_cause(served, coordinator, monkeypatch):
    """The double's kernels compute nothing."""
    if served:
        coordinator.add_worker("--device", "cuda:0")
        monkeypatch.setenv("OPSMITH_SERVER", coordinator.address)
    with pytest.raises(opsmith.Error, match="every trial failed.*baseline_error.*element"):
        opsmith.tune("exp(f32[4096])", target="cuda", trials=2, progress=False)
