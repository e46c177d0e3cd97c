"""The operators under the compiler, tracers, modes, autocast and torch.func."""

import pytest
import torch
from torch import func, nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import nonlin.torch as nt
from nonlin import _native
from nonlin.torch import _cuda, _equivalents

PAIRS = {
    "activation": (lambda x, w: nt.elu(x * w, 0.5), lambda x, w: F.elu(x * w, 0.5)),
    "gate": (nt.geglu, lambda x, w: F.gelu(x) * w),
    "packed": (lambda x, w: nt.glu(x * w, 0), lambda x, w: F.glu(x * w, 0)),
    # Under vmap, F.prelu warns about a resized output when only its slopes are batched.
    "prelu": (nt.prelu, lambda x, w: torch.where(x > 0, x, w * x)),
    "swish": (lambda x, w: nt.swish(x, w[0]), lambda x, w: x * torch.sigmoid(w[0] * x)),
    "swiglu": (lambda x, w: nt.swiglu(x, w, beta=w[0]), lambda x, w: x * torch.sigmoid(w[0] * x) * w),
}


def operator_cases(requires_grad):
    def tensor(*shape):
        return torch.randn(shape, requires_grad=requires_grad)

    x, elu = torch.randn(4, 2).T.requires_grad_(requires_grad), ("elu", "alpha", [0.5])
    return {
        "activation": (x, *elu),
        "activation_backward": (x, tensor(2, 4), *elu),
        "activation_second": (x, tensor(2, 4), *elu),
        "gated": (x, tensor(2, 4), "swiglu", "", []),
        "gated_backward": (x, tensor(2, 4), tensor(2, 4), *elu),
        "gated_second": (x, tensor(2, 4), tensor(2, 4), *elu),
        "gated_packed": (x, 0, "gate_first", *elu),
        "gated_packed_backward": (x, tensor(2, 2), 1, "interleaved", *elu),
        "prelu": (x, tensor(4), 1),
        "prelu_backward": (x, tensor(4), tensor(2, 4), 1),
        "swish": (x, tensor()),
        "swish_backward": (x, tensor(), tensor(2, 4)),
        "swiglu": (x, tensor(2, 4), tensor()),
        "swiglu_backward": (x, tensor(2, 4), tensor(), tensor(2, 4)),
    }


@pytest.mark.parametrize("name", operator_cases(False))
def test_opcheck(name):
    differentiable = "_" not in name or name in ("activation_backward", "gated_backward", "gated_packed")
    results = torch.library.opcheck(getattr(torch.ops.nonlin, name).default, operator_cases(differentiable)[name])
    assert set(results.values()) == {"SUCCESS"}


def convolutional():
    layers = [nt.LeakyReLU(0.2, inplace=True), nt.PReLU(8), nt.Swish(learnable=True), nt.GLU(1), nt.GELU("tanh")]
    last = [nt.SwiGLUGptOss(limit=1, layout="interleaved"), nt.Softplus(2, 1)]
    return nn.Sequential(nn.Conv2d(3, 8, 1), *layers, *last).to(memory_format=torch.channels_last)


@pytest.mark.parametrize(("backend", "dynamic"), [("inductor", False), ("aot_eager", True)])
def test_a_model_compiles_as_one_graph(backend, dynamic):
    torch.compiler.reset()
    model, x = convolutional(), torch.randn(2, 3, 5, 6).contiguous(memory_format=torch.channels_last)
    results = []
    for run in model, torch.compile(model, fullgraph=True, backend=backend, dynamic=dynamic):
        y = run(x)
        results.append((y, *torch.autograd.grad(y, list(model.parameters()), torch.ones_like(y))))
    assert_close(*results)


def test_generated_functions_do_not_share_a_recompilation_limit():
    x = torch.randn(4)
    with torch._dynamo.config.patch(recompile_limit=1):
        for function in nt.relu, nt.mish, nt.tanh:
            assert torch.equal(torch.compile(function, fullgraph=True, backend="aot_eager")(x), function(x))


def test_a_compiled_function_takes_changing_parameters():
    x = torch.randn(4)
    compiled = torch.compile(
        lambda x, a: nt.gated("elu", nt.elu(x, a), x, alpha=a), fullgraph=True, backend="aot_eager"
    )
    for alpha in 0.5, 0.25, 2.0:
        assert_close(compiled(x, alpha), F.elu(F.elu(x, alpha), alpha) * x)


@pytest.mark.parametrize(
    "trace",
    [lambda model, x: torch.export.export(model, (x,)).module(), lambda m, _: torch.fx.symbolic_trace(m)],
    ids=["export", "fx"],
)
def test_tracers_see_the_calls(trace):
    model = nn.Sequential(nt.GELU(), nt.ELU(0.5), nt.PReLU(), nt.GLU())
    with torch.no_grad():
        traced, x = trace(model, torch.randn(2, 4)), torch.randn(2, 4)
        assert torch.equal(traced(x), model(x))


def test_modes_and_subclasses_see_the_calls():
    seen = []

    class Dispatch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args, kwargs):
            seen.append(operator)
            return operator(*args, **kwargs)

    class Function(torch.overrides.TorchFunctionMode):
        __torch_function__ = lambda self, *args: Dispatch.__torch_dispatch__(self, *args[:3], {})  # noqa: E731

    class Subclass(torch.Tensor):
        pass

    x = torch.randn(3)
    nt.relu(x)
    for mode in Dispatch, Function:
        with mode():
            nt.relu(x)
    assert seen == [torch.ops.nonlin.activation.default] * 2
    assert type(nt.relu(x.as_subclass(Subclass))) is Subclass


def test_plain_calls_go_round_the_dispatcher():
    x = torch.randn(4)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        nt.gelu(x), nt.swiglu(x, x), nt.glu(x), torch.ops.nonlin.prelu(x, x[0], 1)
    assert {event.name for event in profile.events() if event.name.startswith("nonlin::")} == {"nonlin::prelu"}


@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.parametrize("in_dims", [(1, None), (None, 0), (1, 0)])
def test_vmap(pair, in_dims):
    x, w = torch.randn(2, 5, 3), torch.randn(5, 3)
    inputs = x[:, 0] if in_dims[0] is None else x, w[0] if in_dims[1] is None else w
    assert_close(*(torch.vmap(function, in_dims)(*inputs) for function in PAIRS[pair]))


def test_vmap_over_an_empty_batch_of_slopes():
    x, w = torch.empty(0, 2, 3), torch.empty(0, 3)
    assert torch.vmap(nt.prelu)(x, w).shape == x.shape


@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: lambda x, w: torch.vmap(func.grad(f, (0, 1)), (0, None))(torch.stack((x, -x)), w),
        lambda f: func.jacrev(func.jacrev(f, (0, 1)), (0, 1)),
        lambda f: func.hessian(f, (0, 1)),
        lambda f: torch.no_grad()(func.jacrev(f, (0, 1))),
    ],
    ids=["per_sample", "reverse_twice", "hessian", "jacobian_without_graph"],
)
def test_function_transforms(pair, transform):
    x, w = torch.randn(2, 3, dtype=torch.float64), torch.randn(3, dtype=torch.float64)
    assert_close(*(transform(lambda x, w, f=f: f(x, w).square().sum())(x, w) for f in PAIRS[pair]))


@pytest.mark.parametrize("pair", PAIRS)
def test_forward_mode_through_a_pull_back_made_earlier(pair):
    x, w = torch.randn(2, 3), torch.randn(3)
    results = []
    for function in PAIRS[pair]:
        y, pull_back = func.vjp(function, x, w)
        results.append(func.jvp(pull_back, (y,), (y.cos(),)))
    assert_close(*results)


def test_a_backward_call_without_a_kernel_can_be_transformed():
    x = torch.empty(2, 3, device="meta")
    assert func.grad(lambda x: nt.backward("gelu", x, x).sum())(x).shape == x.shape


def test_autocast_gives_torchs_dtypes():
    linear, x, weight = nn.Linear(4, 4), torch.randn(2, 4), torch.randn(4, requires_grad=True)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        h = linear(x)
        assert_close(nt.gelu(h), F.gelu(h.double()).bfloat16())
        assert_close(nt.gelu(x), F.gelu(x))
        assert_close(nt.swiglu(x, h), F.silu(x) * h)
        assert_close(nt.prelu(x, weight), F.prelu(x, weight))
        y = nt.swish(nt.prelu(h, weight), weight[0])
    y.sum().backward()
    assert (y.dtype, weight.grad.dtype) == (torch.bfloat16, torch.float32)


def test_a_compiled_gate_promotes_its_inputs():
    gate, value = torch.randn(8), torch.randn(8).bfloat16()
    compiled = torch.compile(lambda g, u: nt.geglu(g, u), fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(gate, value), nt.geglu(gate, value.float()))


@pytest.mark.parametrize("function", _native.Function.catalogue(), ids=repr)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_cuda_autocast_gives_torchs_dtypes(function, dtype, monkeypatch):
    monkeypatch.setattr(_cuda, "passes", lambda *_: object())
    named = function.name, ",".join(function.given_parameters), [*function.given_parameters.values()]
    with torch._subclasses.FakeTensorMode():
        x = torch.empty(3, 4, dtype=dtype, device="cuda")
        torch.set_autocast_enabled("cuda", True)
        try:
            expected = _equivalents.gated(x, x, *named).dtype
            found = [nt.gated(function.name, x, x, **function.given_parameters)]
            found += [nt.gated_packed(function.name, x, layout="gate_first", **function.given_parameters)]
            found += [] if function.gated else [nt.forward(function.name, x)]
        finally:
            torch.set_autocast_enabled("cuda", False)
    assert {y.dtype for y in found} == {expected}
