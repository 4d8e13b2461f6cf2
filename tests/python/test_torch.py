"""PyTorch's tensors and modules, on the CPU and any GPU. scripts/test-torch runs it."""

import copy
import re
import subprocess
from pathlib import Path

import numpy as np
import opsmith
import pytest
import torch
from manual import blocks
from opsmith._torch.backend import with_device
from torch import nn
from torchvision.ops import DeformConv2d


@pytest.fixture(params=["cpu"] + ["cuda"] * torch.cuda.is_available())
def device(request):
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    with torch.device(request.param):
        yield request.param


def tuned(module, *inputs, **options):
    return opsmith.tune_module(module, inputs, trials=3, progress=False, **options)


def assert_matches(call, module, *inputs):
    with torch.no_grad():
        torch.testing.assert_close(call(*inputs), module(*inputs), atol=2e-4, rtol=2e-4)


def conv_with_batch_norm():
    module = nn.Sequential(nn.Conv2d(3, 5, 3, padding=1), nn.BatchNorm2d(5))
    for tensor in module[1].running_mean, module[1].running_var, *module[1].parameters():
        nn.init.uniform_(tensor, 0.5, 2)
    return module


def test_tensors_go_in_and_come_out(device):
    opsmith.compile("relu(f32[4,6])", "model.so", target=device)
    call = opsmith.load("model.so")
    x = torch.randn(4, 6)
    negated = torch.complex(x, x).conj().imag
    for same in x, x.T.contiguous().T, torch.randn(25)[1:].view(4, 6), x[0].expand(4, 6), negated:
        assert torch.equal(call(same), same.relu())
    assert torch.equal(call(x.cpu()), x.cpu().relu())
    assert isinstance(call(x.cpu().numpy()), np.ndarray)
    for wrong, message in (
        (x.double(), "not float64"),
        (x[1:], r"not float32\[3, 6\]"),
        (x.to("meta"), "on meta"),
        (x.to_sparse(), "must be dense"),
        (nn.Parameter(x), "requires a gradient"),
    ):
        with pytest.raises(opsmith.InputError, match=message):
            call(wrong)
    with torch.no_grad():
        assert torch.equal(call(nn.Parameter(x)), x.relu())


def test_a_dense_tensor_is_not_copied(device):
    opsmith.compile("relu(f32[4,6])", "model.so", target=device)
    call = opsmith.load("model.so")
    x = torch.randn(8, 6)[4:]
    with torch.profiler.profile() as profile:
        call(x)
    assert {event.name for event in profile.events() if "aten" in event.name} == {"aten::empty"}


def test_narrow_types(device):
    opsmith.compile("where(bool[8], bf16[8], const bf16[8])", "model.so", target=device)
    chosen, x, other = torch.randn(8) > 0, torch.randn(8).bfloat16(), torch.randn(8).bfloat16()
    call = opsmith.load("model.so", {"b": other})
    assert torch.equal(call(chosen, x), torch.where(chosen, x, other))
    as_array = call(chosen.cpu().numpy(), x.cpu())
    assert as_array.dtype.name == "bfloat16"
    assert (call(np.ones(8, bool), as_array) == as_array).all()


def test_streams_and_graphs(device):
    module = nn.Sequential(nn.Linear(512, 512), nn.Linear(512, 512))
    x = torch.randn(256, 512)
    call = tuned(module, x)
    assert_matches(call, module, x)
    if device == "cpu":
        return
    expected = call(x), call(-x)
    results = []
    for stream, sign in [(torch.cuda.Stream(), 1), (torch.cuda.Stream(), -1)] * 20:
        with torch.cuda.stream(stream):
            results.append(call(sign * x))
    torch.cuda.synchronize()
    assert all(map(torch.equal, results, expected * 20))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = call(x)
    x.neg_()
    graph.replay()
    assert torch.equal(y, expected[1])


def test_inference_uses_the_running_statistics(device):
    module = conv_with_batch_norm().eval()
    call = tuned(module, torch.randn(2, 3, 9, 8), output="kept.so")
    x = torch.randn(2, 3, 9, 8)
    assert_matches(call, module, x)
    assert len(call.job["tasks"]) == 1 and call.error < 1e-4
    assert torch.equal(opsmith.load("kept.so")(x), call(x))
    array = x.cpu().numpy()
    for same in array, np.asfortranarray(array), np.broadcast_to(array, x.shape):
        assert np.array_equal(call(same), call(x).cpu().numpy())


def test_training_mode_is_kept_and_announced(device):
    module = conv_with_batch_norm().extend(
        [nn.BatchNorm2d(5, affine=False), nn.BatchNorm2d(5, track_running_stats=False)]
    )
    module.insert(2, nn.ReLU()).insert(4, nn.Tanh())
    before = copy.deepcopy(module.state_dict())
    with pytest.warns(UserWarning, match="training mode.*each batch's statistics"):
        call = tuned(module, torch.randn(2, 3, 9, 8))
    assert module.training
    torch.testing.assert_close(module.state_dict(), before, atol=0, rtol=0)
    assert_matches(call, module, 3 * torch.randn(2, 3, 9, 8) + 1)

    with pytest.raises(opsmith.InputError, match=r"random numbers.*call \.eval\(\)"):
        tuned(nn.Sequential(nn.Linear(4, 4), nn.Dropout(1e-6)), torch.randn(2, 4))


def test_deformable_convolution(device):
    module = DeformConv2d(8, 6, (3, 2), stride=(2, 1), padding=(1, 0), dilation=(1, 2), groups=2)
    shapes = (2, 8, 17, 14), (2, 48, 9, 12), (2, 24, 9, 12)
    call = tuned(module, *map(torch.randn, shapes))
    assert_matches(call, module, *(2 * torch.randn(shape) for shape in shapes))


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def test_inputs_and_outputs_keep_their_structure(device):
    module = Function(lambda a, unused, b: {"sum": a.relu_() + b, "rest": [b * 2, b]})
    x = torch.randn(3, 4)
    before = x.clone()
    call = tuned(module, x, x, x)
    assert torch.equal(x, before)
    assert_matches(call, module, *torch.randn(3, 3, 4).clone())


def test_a_mismatch_is_an_error(device):
    for fault in 1.01, float("nan"):
        module = Function(
            lambda x, fault=fault: x * (fault if torch.compiler.is_exporting() else 1) + 1
        )
        with pytest.raises(opsmith.Error, match="does not match the module: output 0 differs"):
            tuned(module, torch.randn(3, 4))


class MeanOfGroupNorm(nn.Module):
    """Its true result is 0, and it is exported with `fault` added."""

    def __init__(self, fault=0.0):
        super().__init__()
        self.norm = nn.GroupNorm(4, 16)
        self.fault = fault

    def forward(self, x):
        return self.norm(x).mean() + (self.fault if torch.compiler.is_exporting() else 0)


def test_an_output_that_cancels_is_judged_by_the_modules_own_rounding(device):
    for offset in 0, 100:
        x = torch.randn(2, 16, 12, 12) + offset
        call = tuned(MeanOfGroupNorm(), x)
        assert abs(call(x)) < 1e-4 and call.error <= 1e-3
    with pytest.raises(opsmith.Error, match="does not match the module"):
        tuned(MeanOfGroupNorm(1e-5), torch.randn(2, 16, 12, 12))


def test_a_module_is_tuned_on_the_gpu_of_its_inputs():
    assert with_device({}, torch.device("cuda:1")) == {"target": "cuda", "gpu": 1}


def test_what_opsmith_lacks_stays_in_pytorch(device):
    module = nn.Sequential(nn.Linear(4, 4), Function(torch.special.bessel_j0), nn.Linear(4, 2))
    call, before = tuned(module, torch.randn(3, 4)), copy.deepcopy(module)
    module[0].weight.data.zero_()
    assert_matches(call, before, torch.randn(4, 3).T)
    with pytest.raises(opsmith.InputError, match="inputs must be"):
        call(torch.randn(2, 4))
    with pytest.raises(opsmith.InputError, match="cannot be one library.*bessel_j0"):
        tuned(module, torch.randn(3, 4), output="kept.so")


def test_operators_that_are_composed_of_others(device):
    def function(x, target):
        a, b = x.chunk(2, 1)
        loss = nn.functional.cross_entropy(x, target)
        return torch.einsum("ij,kj->ik", a, b).logsumexp(0), torch.selu(a).cumprod(1).prod(0), loss

    module, x, target = Function(function), torch.randn(3, 4), torch.tensor([0, 3, 1])
    call = tuned(module, x, target, output="kept.so")
    torch.testing.assert_close(call(x, target), module(x.clone(), target))
    if device == "cpu":
        with pytest.raises(opsmith.InputError, match="index is outside"):
            call(x, target + 1)


def test_a_kept_library_has_the_modules_names_and_follows_rules(device, tmp_path):
    rules, x = tmp_path / "mine.op", torch.randn(3, 4)
    rules.write_text("rule tanh(x) -> sin(x)\n")
    module = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.ReLU())
    tuned(module, x, output="kept.so", rules=rules, tolerance=10)
    library = opsmith.load("kept.so")
    assert list(library.outputs) == ["relu"]
    assert_matches(lambda x: library(input=x), lambda x: module[0](x).sin().relu(), x)
    rules.write_text("\nrule tanh(x) -> sine(x)\n")
    with pytest.raises(opsmith.InputError, match="mine.op:2:17: there is no operator 'sine'"):
        tuned(module, x, output="kept.so", rules=rules)


def test_ranges(device):
    module = nn.Sequential(nn.Linear(4, 6), nn.Softmax(1), Function(lambda x: x / x.shape[1]))
    call = tuned(module, torch.randn(1, 5, 4), dims={"T": (1, 40)}, output="kept.so")
    assert call.library.inputs["input"].shape == (1, "T", 4)
    for length in 1, 17, 40:
        assert_matches(call, module, torch.randn(1, length, 4))
    with pytest.raises(opsmith.InputError, match="41"):
        call(torch.randn(1, 41, 4))
    with pytest.raises(opsmith.InputError, match=r"free are \[2, 5\]; name the axes"):
        tuned(module, torch.randn(2, 5, 4), dims={"T": (1, 40)})

    module.insert(1, Function(torch.special.bessel_j0))
    call = tuned(module, torch.randn(2, 5, 4), dims={"T": (3, 9)}, shapes={"input": (2, "T", 4)})
    assert_matches(call, module, torch.randn(2, 9, 4))
    with pytest.raises(opsmith.InputError, match=r"with T in 3\.\.9"):
        call(torch.randn(2, 2, 4))


def test_a_module_that_treats_an_extent_of_1_apart_is_refused(device):
    module = Function(lambda x: x.squeeze() + 1)
    with pytest.raises(opsmith.Error, match="does not match|cannot export"):
        tuned(module, torch.randn(5, 4), dims={"T": (1, 9)}, shapes={"inputs_0": ("T", 4)})


def test_what_cannot_be_tuned_says_why():
    x = torch.randn(3, 4)
    with pytest.raises(opsmith.InputError, match="PyTorch cannot export Function: "):
        tuned(Function(lambda x: x + 1 if x.sum() > 0 else x), x)
    with pytest.raises(opsmith.InputError, match="Function has nothing to tune.*nonzero"):
        tuned(Function(torch.nonzero), x)
    with pytest.raises(opsmith.InputError, match=r"result\['cache'\] is a object"):
        tuned(Function(lambda x: {"y": x, "cache": object()}), x)
    with pytest.raises(TypeError, match="tuple of tensors"):
        tuned(nn.ReLU(), x.numpy())


def test_the_manuals_examples(tmp_path, monkeypatch, coordinator):
    coordinator.add_worker()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    examples = [block for block in blocks("python") if "torch" in block.text]
    assert examples
    # As the entry point of an installed package does.
    if "opsmith" not in torch.compiler.list_backends():
        torch._dynamo.register_backend(opsmith.torch_backend, "opsmith")
    for example in examples:
        quick = re.sub(r'(time"?[=:] ?)5', r"\g<1>0.5", example.text)
        given = {"torch": torch, "model": nn.ReLU()} if example.page == "README.md" else {}
        exec(quick.replace("127.0.0.1:7440", coordinator.address), given)

    (program,) = (block.text for block in blocks("c") if block.page == "walkthrough.md")
    (command,) = (block.text for block in blocks("sh") if block.text.startswith("cc main.c"))
    Path("main.c").write_text(program)
    assert subprocess.check_output(command, shell=True, text=True) == "4\n"
