"""`load`, and calls with NumPy arrays and DLPack."""

import copy
import os
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import opsmith
import pytest
from support import MATMUL, random, wait_until

W = random(32, 48)


def build(workload, constants=None, **options):
    opsmith.compile(workload, "model.so", progress=False, **options)
    return opsmith.load("model.so", constants)


class Foreign:
    """A tensor of some other library."""

    def __init__(self, array, device=(1, 0)):
        self.array = array
        self.device = device

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device


def test_takes_inputs_by_position_or_name_and_returns_new_arrays():
    Path("two.op").write_text(
        "input self = f32[2,3]; input `a b` = i32[]; y = self * 2; z = `a b` + 1; output y, z"
    )
    call = build("two.op")
    assert call.inputs == {"self": ("float32", (2, 3)), "a b": ("int32", ())}
    assert "(self: float32[2, 3], a b: int32[]) -> (y: float32[2, 3], z: int32[])" in repr(call)
    x = random(2, 3)
    y, z = call(x, np.int32(4))
    again = call(**{"a b": np.array(7, np.int32), "self": -x})
    assert (y == 2 * x).all() and (again[0] == -2 * x).all()
    assert (z, again[1]) == (5, 8)
    assert y.ctypes.data % 64 == 0 and y.flags.writeable


@pytest.mark.parametrize(
    ("name", "dtype"),
    {"f16": "f2", "i8": "i1", "u8": "u1", "i32": "i4", "i64": "i8", "bool": "?"}.items(),
)
def test_every_type_keeps_its_values(name, dtype):
    x = np.arange(6).reshape(2, 3).astype(dtype)
    y = build(f"transpose({name}[2,3])")(x)
    assert y.dtype == x.dtype and (y == x.T).all()


def test_any_layout_gives_the_same_result():
    call = build(MATMUL, {"w": np.asfortranarray(W)})
    x = random(8, 32)
    expected = call(x)
    np.testing.assert_allclose(expected, np.maximum(x @ W, 0), atol=1e-4)
    strided = np.repeat(x, 2, axis=1)[:, ::2]
    misaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    backwards = x[::-1].copy()[::-1]
    shifted = np.concatenate([x, x])[8:]
    for same in np.asfortranarray(x), strided, misaligned, backwards, shifted:
        assert (call(same) == expected).all()
    for same in x, np.asfortranarray(x), strided, shifted:
        assert (call(Foreign(same)) == expected).all()


def test_dlpack_releases_what_it_borrows():
    call = build("relu(f32[4])")
    x = random(4)
    foreign = Foreign(x)
    references = sys.getrefcount(x)
    call(foreign)
    assert sys.getrefcount(x) == references


def test_refuses_what_does_not_fit():
    call = build(MATMUL, {"w": W})
    x = random(8, 32)
    for wrong, message in (
        (x.astype(float), r"'x' must be float32\[8, 32\], not float64\[8, 32\]"),
        (x.astype(">f4"), "not >f4"),
        (x.T, r"not float32\[32, 8\]"),
        (x.tolist(), "not a list"),
        (Foreign(x.view(np.int32)), "not int32"),
        (Foreign(x[:4]), r"not float32\[4, 32\]"),
        (Foreign(x, device=(2, 0)), "on a device"),
    ):
        with pytest.raises(opsmith.InputError, match=message):
            call(wrong)
    for ordered, named in ((), {}), ((x, x), {}), ((x,), {"x": x}), ((), {"z": x}):
        with pytest.raises(opsmith.InputError, match=r"the inputs are \(x: float32"):
            call(*ordered, **named)
    with pytest.raises(opsmith.InputError, match=r"constants are \(w: .*, but got none"):
        opsmith.load("model.so")
    with pytest.raises(opsmith.InputError, match="'w' must be"):
        opsmith.load("model.so", {"w": W.T})
    with pytest.raises(opsmith.InputError, match="threads must be from"):
        opsmith.load("model.so", {"w": W}, threads=-1)
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(call)


def test_refuses_other_files():
    build("relu(f32[4])")
    Path("short.so").write_bytes(Path("model.so").read_bytes()[:5000])
    for path, message in (
        ("missing.so", "cannot read missing.so"),
        ("model.h", "model.h is not a library"),
        ("short.so", "short.so is cut short"),
        (np.random.mtrand.__file__, "not a library that opsmith compiled"),
    ):
        with pytest.raises(opsmith.InputError, match=message):
            opsmith.load(path)


def test_a_file_that_was_compiled_again_gives_the_new_code():
    x = random(4)
    old = build("(f32[4] * 2)")
    new = build("(f32[4] * 3)")
    assert (old(x) == 2 * x).all() and (new(x) == 3 * x).all()


def test_a_dropped_library_leaves_nothing():
    def held():
        return len(os.listdir("/proc/self/task")), Path("/proc/self/maps").read_text().count(path)

    path = opsmith.compile("relu(f32[4])", Path("model.so").absolute())["library"]
    threads, _ = held()
    call = opsmith.load(path, threads=3)
    assert held()[1] > 0
    del call
    wait_until(lambda: held()[0] <= threads)
    assert held()[1] == 0


def test_threads_may_share_a_library():
    # Its temporary is in the context's scratch memory.
    w = random(128, 128) / 8
    call = build("matmul(matmul(f32[128,128], w: const f32[128,128]), w)", {"w": w})
    inputs = [random(128, 128, seed=seed) for seed in range(4)]
    expected = [call(x) for x in inputs]

    def always_right(x, y):
        return all((call(x) == y).all() for _ in range(300))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(always_right, inputs, expected))


def test_overlapping_calls_get_their_own_contexts_up_to_one_for_each_cpu():
    call = build(MATMUL, {"w": W})
    x = random(8, 32)
    expected = call(x)
    busy = [call._contexts.take() for _ in os.sched_getaffinity(0)]
    assert len({context.pointer.value for context in busy}) == len(busy)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(call, x)
        assert wait([waiting], timeout=0.05).not_done
        for context in busy:
            context.lock.release()
        assert (waiting.result() == expected).all()
    if len(busy) > 1:
        with busy[0].lock:
            assert (call(x) == expected).all()


RANGED = """
    dim T = 1..50; dim past = 0..8
    input x = f32[T,32]; input bias = f32[T,1]; input cache = f32[past,48]; const w = f32[32,48]
    y = concat(cache, matmul(x, w) + bias, axis=0); output y
"""


def test_a_call_takes_its_extents_from_the_inputs():
    Path("ranged.op").write_text(RANGED)
    call = build("ranged.op", {"w": W})
    assert call.dims == {"T": (1, 50), "past": (0, 8)}
    assert call.outputs == {"y": ("float32", ("T+past", 48))}

    def check(rows, past):
        x, bias, cache = random(rows, 32), random(rows, 1), random(past, 48)
        expected = np.concatenate([cache, x @ W + bias])
        for _ in range(20):
            np.testing.assert_allclose(call(x, bias, cache), expected, atol=1e-4)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, [1, 50, 37, 37, 2, 13], [0, 8, 0, 3, 1, 7]))
    cache = random(0, 48)
    for x, bias, message in (
        (random(51, 32), random(51, 1), r"T is 51 in axis 0 of 'x', outside its range 1\.\.50"),
        (random(5, 32), random(4, 1), "T is 5 in axis 0 of 'x', but 4 in axis 0 of 'bias'"),
        (random(5, 31), random(5, 1), "axis 1 of 'x' is 31, but must be 32"),
        (random(32), random(1, 1), r"'x' must be float32\[T, 32\], not float32\[32\]"),
    ):
        with pytest.raises(opsmith.InputError, match=message):
            call(x, bias, cache)
        check(5, 0)


def test_a_bound_call_runs_on_its_own_memory_and_extents():
    Path("ranged.op").write_text(RANGED)
    library = build("ranged.op", [W])
    x, bias, cache, y = random(5, 32), random(5, 1), random(2, 48), random(7, 48)
    bound = library.bind(x, bias, cache, out={"y": y})
    for seed in range(2):
        x[...] = random(5, 32, seed=seed)
        library(x[:3], bias[:3], cache)
        bound()
        assert (y == library(x, bias, cache)).all()
    for first, out, message in (
        (np.asfortranarray(x), {"y": y}, "'x' must be a contiguous"),
        (x, {"y": y[:6]}, r"must have the shape \[7, 48\]"),
        (x, {}, "out lacks y"),
    ):
        with pytest.raises(opsmith.InputError, match=message):
            library.bind(first, bias, cache, out=out)
