"""The back end of `torch.compile`, on the CPU and any GPU. scripts/test-torch runs it."""

import copy
import subprocess
import sys
import warnings
from pathlib import Path

import opsmith
import pytest
import torch
import torch.nn.functional as F
from opsmith._torch import backend, program, writer
from support import wait_until
from torch import nn


@pytest.fixture(autouse=True, params=["cpu"] + ["cuda"] * torch.cuda.is_available())
def device(request, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    torch.compiler.reset()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    torch.set_default_device(None if request.param == "cpu" else request.param)
    with torch.no_grad():
        yield request.param
    torch.set_default_device(None)


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend=opsmith.torch_backend, dynamic=dynamic, options=options)


def assert_same(actual, expected, **more):
    torch.testing.assert_close(actual, expected, **{"atol": 1e-4, "rtol": 1e-4} | more)


def check(function, *inputs, **options):
    call = compiled(function, **{"fallback": False} | options)
    assert_same(call(*inputs), function(*inputs), check_stride=True, equal_nan=True)
    return call


def libraries():
    return sorted(Path("opsmith").glob("*/*.so"))


def network():
    module = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)),
    )
    nn.init.uniform_(module[1].running_var, 0.5, 2)
    return module.eval()


@pytest.mark.parametrize("freeze", [False, True])
def test_a_network_is_one_library(freeze):
    check(network(), torch.randn(2, 3, 8, 8), freeze=freeze)
    assert len(libraries()) == 1


def test_layers():
    layers = nn.ModuleList([
        nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), nn.GroupNorm(2, 4), nn.LayerNorm(7),
        nn.InstanceNorm2d(4, affine=True), nn.RMSNorm(7), nn.LocalResponseNorm(3), nn.PReLU(4),
        nn.AdaptiveAvgPool2d((4, 3)), nn.AdaptiveMaxPool2d((4, 3), return_indices=True),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True, return_indices=True), nn.LPPool2d(2, 2),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True), nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.ReflectionPad2d(2), nn.PixelShuffle(2), nn.SELU(), nn.Softplus(2), nn.LogSoftmax(1),
    ]).eval()  # fmt: skip
    check(lambda x: [layer(x) for layer in layers], torch.randn(2, 4, 6, 7))


def test_reductions_scans_and_losses():
    def function(x, target):
        return (
            *(x.logsumexp(1), x.prod(1), x.cumsum(1), x.cumprod(0), x.argmax(1), x.std(0)),
            *(
                *x.topk(3),
                *x.min(0),
                torch.einsum("ij,kj->ik", x, x),
                x.scatter(1, target[:, None], 2),
            ),
            *(
                F.cross_entropy(x, target),
                F.smooth_l1_loss(x, x * x),
                F.kl_div(x, x.abs(), reduction="sum"),
            ),
        )

    check(function, torch.randn(4, 21), torch.tensor([0, 20, 3, 3]))


def test_writes_at_indices():
    def function(x, index, updates):
        y, z, v = x.clone(), x.clone(), x.clone()
        y[:, index] = updates[:, :, :1]
        z[index - 2, :, index] = updates[0, :, :1]
        v[x > 0] = 7
        rows = index.view(1, 2, 1).expand(3, 2, 5) // 3
        peaks = x.scatter_reduce(1, rows, updates, "amax", include_self=False)
        return y, z, v, peaks, x.index_add(1, index * 0, updates), x.masked_scatter(x > 0, x * 2)

    check(function, torch.randn(3, 4, 5), torch.tensor([2, 0]), torch.randn(3, 2, 5))


def test_ties_and_nan_choose_pytorchs_index():
    def function(x):
        pooled = F.max_pool2d(x[None], 2, return_indices=True)
        return x.argmax(1), x.argmin(), *x.max(0), *x.sort(descending=True, stable=True), *pooled

    nan, inf = torch.nan, torch.inf
    check(function, torch.tensor([[1, 3, 3, -0.0, 0], [3, nan, 2, nan, 0], [-inf] * 5, [-inf] * 5]))


def test_an_empty_cache_is_no_obstacle():
    check(lambda x: torch.cat([torch.tensor([]), x], 1) * 2, torch.randn(2, 3))


def test_functions_over_their_whole_range():
    names = "expm1 log1p atan asin acos sinh cosh asinh acosh atanh sign trunc log2 exp2"
    functions = [getattr(torch, name) for name in names.split()]
    sizes = torch.tensor([0, 1e-30, 1e-6, 0.3, 0.5, 0.999, 1, 1.001, 7, 89, 1e20, torch.inf])
    x = torch.cat([sizes, -sizes, torch.tensor([torch.nan])])

    def function(x):
        return [each(x) for each in functions], torch.atan2(x, x[:, None])

    assert_same(
        compiled(function, fallback=False)(x), function(x), atol=1e-37, rtol=1e-5, equal_nan=True
    )


def test_attention():
    def function(q, k, mask):
        attend = F.scaled_dot_product_attention
        return (
            attend(q, k, k, is_causal=True),
            attend(q, k, k, mask),
            attend(k, k, k, is_causal=True),
        )

    check(function, torch.randn(2, 2, 5, 8), torch.randn(2, 2, 7, 8), torch.rand(5, 7) > 0.5)


def test_pytorchs_fused_transformer_layers():
    attention = nn.MultiheadAttention(8, 2, batch_first=True).eval()
    late = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    early = nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", batch_first=True, norm_first=True)
    for parameter in *attention.parameters(), *late.parameters(), *early.eval().parameters():
        nn.init.normal_(parameter, std=0.5)

    def function(x, padding, mask):
        return (
            *attention(x, x, x, padding),
            *attention(x, x, x, attn_mask=mask, average_attn_weights=False),
            late(x, src_key_padding_mask=padding),
            early(x, mask),
        )

    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    check(function, torch.randn(2, 5, 8), padding, torch.ones(5, 5).triu(1).bool())


def test_strides_are_pytorchs():
    module, x = nn.Conv2d(3, 4, 3), torch.randn(2, 3, 6, 6)
    check(module, x.contiguous(memory_format=torch.channels_last))
    check(
        lambda a, b, c: (a + 1, (b * c).T),
        x.permute(3, 1, 0, 2),
        x[0, 0, ::2],
        x[0, 0, 0].expand(3, 6),
    )
    check(lambda a: (a * 2).as_strided((3, 3), (1, 2), 1) + 1, x[0, 0].T)


def test_mutations_and_aliases():
    def function(x, y):
        x[1:, ::2] += y
        total = x * 2
        return x.view(-1), total, total[0]

    x, y = torch.randn(3, 4), torch.randn(2)
    same = x.clone()
    flat, total, row = results = compiled(function, fallback=False)(x, y)
    assert_same((results, x), (function(same, y), same))
    assert flat.data_ptr() == x.data_ptr() and row.data_ptr() == total.data_ptr()

    module = nn.BatchNorm1d(4)
    twin, call = copy.deepcopy(module), compiled(module, fallback=False, freeze=True)
    for x in torch.randn(2, 5, 4):
        assert_same((call(x), module.state_dict()), (twin(x), twin.state_dict()))


def test_weights_are_read_at_every_call():
    module, x = network(), torch.randn(2, 3, 8, 8)
    call = check(module, x)
    module.load_state_dict(network().state_dict())
    assert_same(call(x), module(x))
    module[0].weight.data.mul_(2)
    module[6].weight.data = torch.randn(8, 5).T
    assert_same(call(x), module(x))


def test_frozen_weights_belong_to_their_module():
    x = torch.randn(2, 4)
    first = nn.Linear(4, 3)
    call, before = check(first, x, freeze=True), first(x)
    for _ in range(12):
        check(nn.Linear(4, 3), x, freeze=True)
    assert_same(call(x), before)


def test_a_frozen_buffer_that_another_graph_changes_is_not_stale():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(3))

        def forward(self, x):
            self.count.add_(1)
            torch._dynamo.graph_break()
            return x * self.count

    call, x = compiled(Counter(), freeze=True), torch.randn(3)
    for count in range(1, 13):
        assert_same(call(x), x * count)


def test_a_buffer_without_a_version_is_not_frozen():
    with torch.inference_mode():
        module, x = nn.BatchNorm1d(4).eval(), torch.randn(2, 4)
        call = check(module, x, freeze=True)
        module.running_mean.add_(1)
        assert_same(call(x), module(x))


def test_invalid_indices_raise_as_in_pytorch(device):
    def function(table, ids, divisor):
        return F.embedding(ids, table) * 2, table[:, ids - 3], ids // divisor

    table, ids, one = torch.randn(5, 3), torch.tensor([0, 4]), torch.tensor([1])
    call = check(function, table, ids, one)
    if device == "cpu":
        for wrong in ids + 1, ids - 1, ids + 2**32:
            with pytest.raises(IndexError):
                call(table, wrong, one)
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            call(table, ids, one - 1)
    assert_same(call(table, ids, one), function(table, ids, one))


def with_unknown_operators(x):
    y = torch.special.bessel_j0(x.relu() + 1)
    return (y * x).sum(0), torch.nonzero(y > 0.5) + 1, x.double().exp()


def test_what_opsmith_lacks_stays_in_pytorch():
    x = torch.randn(3, 4)
    check(with_unknown_operators, x, fallback=True)
    assert len(libraries()) >= 2
    with pytest.raises(
        opsmith.InputError, match=r"bessel_j0.* at .*test_torch_backend.py:\d+ stays"
    ):
        compiled(with_unknown_operators, fallback=False)(x)


def test_an_operator_that_is_known_to_lose_stays_in_pytorch(monkeypatch):
    def function(x, index):
        return x.scatter_add(1, index, x).relu()

    monkeypatch.setattr(program, "race", lambda *_: [1, 2])
    inputs = torch.randn(64, 64), torch.randint(64, (64, 2))
    scatter, rest = opsmith.explain(function, inputs).parts
    assert (scatter.runs_in, rest.runs_in) == ("pytorch", "opsmith") and "faster" in scatter.note
    (whole,) = opsmith.explain(function, inputs, fallback=False).parts
    assert whole.runs_in == "opsmith" and whole.error < 1e-6


def test_what_the_compiler_refuses_stays_in_pytorch(monkeypatch):
    monkeypatch.setitem(writer.TRANSLATIONS, "tanh", lambda w, out, x: f"unheard_of({x})")
    check(lambda x: (x + 1).tanh() * 2, torch.randn(4), fallback=True)


def test_random_numbers_are_pytorchs():
    def function(x):
        return F.dropout(x + 1) + torch.rand(8)

    call, x, results = compiled(function), torch.randn(8), []
    for each in call, function:
        torch.manual_seed(1)
        results.append(each(x))
    assert_same(*results)


def test_gradients_stay_in_pytorch():
    backend._warn_once.cache_clear()
    x = torch.randn(2, 4)
    with torch.enable_grad(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for module in nn.Linear(4, 3), nn.LayerNorm(4):
            compiled(module)(x).sum().backward()
            assert module.bias.grad is not None
        with pytest.raises(Exception, match="needs gradients"):
            compiled(nn.PReLU(), fallback=False)(x)
    assert sum("needs gradients" in str(each.message) for each in caught) == 1
    assert not libraries()


def check_sizes(function, shapes, *others, **options):
    """An axis is dynamic if the shapes differ in it."""
    call = compiled(function, **{"fallback": False} | options)
    for shape in shapes:
        x = torch.randn(shape)
        for axis, extents in enumerate(zip(*shapes, strict=True)):
            if len(set(extents)) > 1:
                torch._dynamo.maybe_mark_dynamic(x, axis)
        assert_same(call(x, *others), function(x, *others), check_stride=True)


def test_a_range_widens_when_a_call_falls_outside():
    def function(x):
        rows = x.shape[0]
        places = torch.arange(rows)[:, None]
        return x.reshape(-1, 2).softmax(0) * rows, (x[1:] + x[-1]).T / rows**0.5, x.var(0) + places

    check_sizes(function, [(rows, 4) for rows in (5, 4, 16, 9)])
    assert len(libraries()) == 1
    check_sizes(function, [(rows, 4) for rows in (17, 5, 64)])
    assert len(libraries()) == 2


def test_a_range_that_the_user_marks_is_one_library():
    module = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    call = compiled(module, fallback=False, freeze=True)
    for length in 3, 100, 2, 37:
        x = torch.randn(2, length, 8)
        torch._dynamo.mark_dynamic(x, 1, min=2, max=100)
        assert_same(call(x), module(x))
    assert len(libraries()) == 1


def test_a_range_of_images():
    check_sizes(network(), [(2, 3, 9, 12), (3, 3, 16, 8), (2, 3, 13, 21)], freeze=True)
    assert len(libraries()) == 1


def test_a_region_gets_sizes_that_its_tensors_lack():
    def function(x):
        flat = torch.special.bessel_j0((x + 1).flatten())
        return flat.view(x.shape).sum(1), x.shape[0] * 2

    check_sizes(function, [(3, 4), (5, 2), (6, 7)], fallback=True)
    assert len(libraries()) == 2


def test_what_no_range_serves_is_compiled_for_each_size(monkeypatch):
    monkeypatch.setattr(backend, "_MAX_SIZES", 2)

    def function(x):
        return (x + 1).as_strided((2, 2), (1, 2))

    check_sizes(function, [(rows, 4) for rows in (2, 3, 4, 5, 2, 5)], fallback=True)
    assert len(libraries()) == 2


def test_pythons_numbers_may_change():
    def function(x, scale, shift):
        return x * scale + shift

    call, x = compiled(function, dynamic=True), torch.randn(3, 4)
    for scale, shift in (0.5, 3), (0.25, 9), (2.0, -4), (0.5, 0), (0.5, 2**40):
        assert_same(call(x, scale, shift), function(x, scale, shift))


def test_narrow_types_and_autocast(device):
    module, x = network(), torch.randn(2, 3, 8, 8)
    with torch.autocast(device, torch.bfloat16):
        assert_same(compiled(module, fallback=False)(x), module(x), atol=0.05)
    module, x = module.half(), x.half()
    assert_same(compiled(module, fallback=False, freeze=True)(x), module(x), atol=0.01)


def test_processes_share_the_cache(device):
    script = (
        "import torch, opsmith\n"
        f"x = torch.ones(4, device='{device}')\n"
        "assert torch.compile(lambda x: x * 3 + 1, backend=opsmith.torch_backend)(x).sum() == 16"
    )
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    (library,) = libraries()
    before = library.stat().st_ino
    check(lambda x: x * 3 + 1, torch.randn(4))
    assert libraries() == [library] and library.stat().st_ino == before


def test_a_second_start_does_not_trace_again(monkeypatch, device):
    def function(x):
        return torch.special.bessel_j0(module(x).T * torch.tensor([2.0, 3.0])) + 1

    def start(x):
        torch.compiler.reset()
        check(function, x, freeze=True, fallback=True)

    if device != "cpu":
        pytest.skip("a default device is a mode, under which no trace is kept")
    module, x = network(), torch.randn(2, 3, 8, 8)
    start(x)
    module = network()
    with monkeypatch.context() as patch:
        patch.delattr(backend, "aot_autograd")
        start(x)
    start(x.transpose(2, 3))
    module[1].eps = 0.5
    start(x)
    assert len(list(Path("opsmith").glob("traces/*"))) == 3


def test_a_damaged_cache_is_mended():
    check(nn.Tanh(), torch.randn(4))
    for file in Path("opsmith").glob("*/*"):
        damaged = file.with_name("damaged")
        damaged.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
        damaged.replace(file)
    torch.compiler.reset()
    with torch.inference_mode():
        check(nn.Tanh(), torch.randn(4))


def test_a_budget_is_spent_once_and_a_slower_region_stays_in_pytorch(monkeypatch):
    module, x = nn.Linear(8, 8), torch.randn(4, 8)
    for times, place in ([2, 1], "pytorch"), ([1, 2], "opsmith"):
        monkeypatch.setattr(program, "race", lambda *_, times=times: times)
        (part,) = opsmith.explain(module, x, trials=2).parts
        assert part.runs_in == place
        call = check(module, x, trials=2, fallback=True)
        with torch.profiler.profile() as profile:
            assert_same(call(x), x @ module.weight.T + module.bias)
        assert any(event.name == "aten::addmm" for event in profile.events()) == (
            place != "opsmith"
        )
    assert len(opsmith.trials()) == 2


def test_misses_go_to_the_fleet(coordinator, device):
    module, x = nn.Linear(8, 8), torch.randn(4, 8)
    options = {"server": coordinator.address, "detach": True}
    check(module, x, **options)
    coordinator.add_worker("--device", device)
    with opsmith.Client(coordinator.address) as client:
        wait_until(client.best)
        client.cancel(1)
        torch.compiler.reset()
        check(module, x, **options)
        assert len(libraries()) == 2 and len(client.jobs()) == 1

    coordinator.kill()
    torch.compiler.reset()
    with pytest.warns(UserWarning, match="default schedules: no coordinator answers"):
        check(module, x, trials=5, **options)


def test_explain_says_what_runs_where():
    explanation = opsmith.explain(with_unknown_operators, torch.randn(3, 4))
    first, second, *_ = explanation.parts
    assert first.runs_in == "opsmith" and first.error < 1e-6 and first.time_us and first.eager_us
    line = with_unknown_operators.__code__.co_firstlineno + 1
    assert second.runs_in == "pytorch" and second.lines == [f"{__file__}:{line}"]
    assert "opsmith has no" in second.note and "bessel_j0" in str(explanation)


def test_the_first_operator_that_diverges_is_named(monkeypatch):
    monkeypatch.setitem(writer.TRANSLATIONS, "tanh", lambda w, out, x: f"sin({x})")
    module, x = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)), 3 * torch.randn(3, 4)
    assert "diverges is aten.tanh" in opsmith.explain(module, x).parts[0].note
    with pytest.raises(opsmith.Error, match="does not match.*diverges is aten.tanh"):
        opsmith.tune_module(module, x, trials=1, progress=False)


def test_an_unknown_option_is_an_error():
    with pytest.raises(Exception, match="there is no option 'frozen'"):
        compiled(nn.ReLU(), frozen=True)(torch.randn(4))
