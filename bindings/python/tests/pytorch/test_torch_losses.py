"""The losses' options on tensors: the kernels, and the formulas that stand in for them."""

import contextlib
import itertools
import math

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import nonlin.torch as nt
from nonlin.torch import _output_formulas as formulas

INF = math.inf
REDUCTIONS = ("mean", "sum", "none")
DTYPES = (torch.float64, torch.float32, torch.bfloat16, torch.float16)


def by_kernel(loss, x, grad=None):
    x = x.detach().requires_grad_()
    value = loss(x)
    return value.detach(), torch.autograd.grad(value, x, torch.ones_like(value) if grad is None else grad)[0]


def by_formula(loss, x, grad=None):
    """Forward mode runs the formula for the value, and a transform does for the gradient."""
    value = torch.func.jvp(loss, (x,), (torch.zeros_like(x),))[0]
    return value, torch.func.vjp(loss, x)[1](torch.ones_like(value) if grad is None else grad)[0]


each_way = pytest.mark.parametrize("run", [by_kernel, by_formula])


def assert_matches_torch_in_f64(run, name, x, target, **options):
    def exact(each):
        return each.double() if isinstance(each, torch.Tensor) and each.is_floating_point() else each

    def theirs(x):
        return getattr(F, name)(x, exact(target), **{key: exact(each) for key, each in options.items()})

    grad = torch.randn(theirs(x.double()).shape).to(x.dtype)
    found = run(lambda x: getattr(nt, name)(x, target, **options), x, grad)
    for ours, wanted in zip(found, by_kernel(theirs, x.double(), grad.double()), strict=True):
        assert ours.dtype == x.dtype
        # One rounding, after arithmetic in f32.
        rounding, arithmetic = torch.finfo(x.dtype), 1e-13 if x.dtype == torch.float64 else 2e-6
        terms = max(wanted.abs().max().item(), grad.abs().max().item() / x.numel())
        floor = arithmetic * terms + rounding.smallest_normal * rounding.eps
        assert_close(ours.double(), wanted, rtol=rounding.eps / 2, atol=floor)


@each_way
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(9, 5), (5, 300), (2, 30, 3), (2, 7, 4, 5), (6,)])
def test_cross_entropy_with_every_option(run, dtype, shape):
    x, axis = (torch.randn(shape) * 3).to(dtype), min(1, len(shape) - 1)
    labels = torch.randint(shape[axis], shape[:axis] + shape[axis + 1 :])
    labels.view(-1)[1::3] = -100
    targets, weights = (labels, torch.randn(shape).softmax(axis).to(dtype)), (None, torch.rand(shape[axis]))
    for target, weight, smoothing, reduction in itertools.product(targets, weights, (0, 0.1), REDUCTIONS):
        options = {"weight": weight, "label_smoothing": smoothing, "reduction": reduction}
        assert_matches_torch_in_f64(run, "cross_entropy", x, target, **options)


@each_way
@pytest.mark.parametrize("dtype", DTYPES)
def test_binary_cross_entropy_with_every_option(run, dtype):
    x, target = (torch.randn(5, 3, 7) * 4).to(dtype), torch.rand(5, 3, 7).to(dtype)
    weights = None, torch.rand(5, 3, 7).to(dtype), torch.rand(5, 1, 7)
    positives = None, torch.rand(7).to(dtype) * 3, torch.rand(3, 1) * 3, torch.tensor(2)
    for weight, pos_weight, reduction in itertools.product(weights, positives, REDUCTIONS):
        options = {"weight": weight, "reduction": reduction}
        options["pos_weight"] = pos_weight if pos_weight is None else pos_weight * 1.0
        assert_matches_torch_in_f64(run, "binary_cross_entropy_with_logits", x, target, **options)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_targets_and_weights_have_two_derivatives(reduction):
    x, target = torch.randn(3, 4, 2).double().requires_grad_(), torch.rand(3, 4, 2).double() * 0.8 + 0.1
    weight, labels = torch.rand(4, 1).double().requires_grad_(), torch.tensor([[0, 3], [-100, 1], [2, 2]])
    options, fixed = {"reduction": reduction, "label_smoothing": 0.2}, torch.rand(4, 1).double()
    for loss in (
        lambda x, target, weight: nt.cross_entropy(x, target, weight[:, 0], **options),
        lambda x, target, weight: nt.cross_entropy(x, labels, weight[:, 0], **options),
        lambda x, target, weight: nt.cross_entropy(fixed.expand(3, 4, 2), target, reduction=reduction),
        lambda x, target, _: nt.cross_entropy(x, target, fixed[:, 0], **options),
        lambda x, target, _: nt.binary_cross_entropy_with_logits(x, target, fixed, None, None, reduction, fixed * 3),
        lambda x, target, w: nt.binary_cross_entropy_with_logits(x, target, w, reduction=reduction, pos_weight=w * 2),
    ):
        assert torch.autograd.gradcheck(loss, (x, target.requires_grad_(), weight), check_forward_ad=True)
        assert torch.autograd.gradgradcheck(loss, (x, target, weight), fast_mode=True)


@pytest.mark.parametrize("name", ["cross_entropy", "binary_cross_entropy_with_logits"])
def test_a_targets_gradient_survives_the_compiler_transforms_and_hooks(name):
    x, target = torch.randn(2, 3, 4, requires_grad=True), torch.rand(2, 3, 4, requires_grad=True)
    ours, theirs = getattr(nt, name), getattr(F, name)
    expected = torch.autograd.grad(theirs(x, target), (x, target))
    compiled = torch.compile(lambda x, target: ours(x, target), fullgraph=True, backend="aot_eager")
    assert_close(torch.autograd.grad(compiled(x, target), (x, target)), expected)
    assert_close(torch.func.jacrev(ours, (0, 1))(x, target), expected)
    with torch.autograd.graph.save_on_cpu():
        assert_close(torch.autograd.grad(ours(x, target), (x, target)), expected)
    batched = (torch.autograd.grad(torch.vmap(loss)(x, target).sum(), (x, target)) for loss in (ours, theirs))
    assert_close(*batched)


@each_way
@pytest.mark.parametrize("options", [{}, {"label_smoothing": 0.1}, {"weight": torch.ones(5).half()}])
def test_more_f16_rows_than_f16_can_count(run, options):
    assert_matches_torch_in_f64(
        run, "cross_entropy", torch.randn(70_000, 5).half(), torch.randint(5, (70_000,)), **options
    )


@each_way
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_masked_logit_with_no_weight_adds_nothing(run, dtype):
    def check(loss, logits, value, gradient):
        expected = torch.tensor(value, dtype=torch.float64), torch.tensor(gradient, dtype=torch.float64)
        assert_close(run(loss, torch.tensor(logits, dtype=dtype)), [each.to(dtype) for each in expected])

    def numbers(*values):
        return torch.tensor(values, dtype=dtype)

    binary, entropy = nt.binary_cross_entropy_with_logits, nt.cross_entropy
    check(lambda x: binary(x, numbers(0, 0), reduction="sum"), [-INF, 0], math.log(2), [0, 0.5])
    check(lambda x: binary(x, numbers(1, 0), reduction="none"), [INF, INF], [0, INF], [0, 1])
    check(lambda x: binary(x, numbers(1, 0), numbers(0, 2)), [-INF, 0], math.log(2), [0, 0.5])
    check(lambda x: binary(x, numbers(1, 0), pos_weight=numbers(0)), [-INF, 0], math.log(2) / 2, [0, 0.25])

    loss, p = math.log1p(math.exp(-1)), 1 / (1 + math.e)
    row, masked, slope, flat = [0, -INF, 1], [-INF] * 3, [p, 0, -p], [0, 0, 0]
    check(lambda x: entropy(x, numbers([0, 0, 1])), [row], loss, [slope])
    check(lambda x: entropy(x, numbers([0, 0, 1], flat), reduction="sum"), [row, masked], loss, [slope, flat])
    for other, label in ((row, 1), (masked, 1), (masked, -100)):
        check(lambda x, y=label: entropy(x, torch.tensor([2, y]), numbers(1, 0, 1)), [row, other], loss, [slope, flat])
    smoothed = {"weight": numbers(1, 0, 1), "label_smoothing": 0.75, "reduction": "sum"}
    pull = 0.75 * p - 0.25
    expected = 0.75 * loss + 0.25, [[pull, 0, -pull], flat]
    check(lambda x: entropy(x, torch.tensor([2, -100]), **smoothed), [row, masked], *expected)
    assert run(lambda x: entropy(x, torch.tensor([2]), label_smoothing=0.1), numbers(row))[0] == INF


@each_way
@pytest.mark.parametrize("options", [{}, {"label_smoothing": 0.1}, {"weight": torch.tensor([0.0, 1.0])}])
def test_a_mean_of_nothing_is_nan_with_no_gradient(run, options):
    labels = torch.tensor([-100, 0 if "weight" in options else -100])
    loss, gradient = run(lambda x: nt.cross_entropy(x, labels, **options), torch.randn(2, 2))
    assert loss.isnan() and gradient.tolist() == [[0, 0], [0, 0]]


def test_a_weights_gradient_under_saved_tensor_hooks():
    x, target, weight = torch.randn(2, 3), torch.rand(2, 3), torch.rand(3, requires_grad=True)
    with torch.autograd.graph.save_on_cpu():
        assert_close(*(torch.autograd.grad(library.cross_entropy(x, target, weight), weight) for library in (nt, F)))


def test_a_masked_teacher_gets_no_nan():
    teacher, student = (torch.tensor([[0, -INF, 1]], requires_grad=True) for _ in range(2))
    nt.cross_entropy(student, teacher.softmax(1)).backward()
    slope = math.e / (1 + math.e) ** 2
    assert_close(teacher.grad, torch.tensor([[slope, 0, -slope]]))


def test_wider_targets_are_not_rounded():
    x, target = torch.tensor([[20, 0]], dtype=torch.bfloat16), torch.tensor([[1 - 2**-20, 2**-20]])
    assert_close(nt.cross_entropy(x, target), F.cross_entropy(x.double(), target.double()).float(), rtol=1e-5, atol=0)


def test_squared_errors_may_pass_the_range_of_f16():
    x = torch.zeros(100, dtype=torch.float16)
    x[0] = 300
    assert nt.squared_error(x, torch.zeros_like(x)) == 900


@pytest.mark.parametrize("target", [torch.randint(50, (40,)), torch.rand(40, 50).half()])
@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_the_formula_for_16_bits_on_an_accelerator(monkeypatch, target, smoothing):
    monkeypatch.setattr(formulas, "_SLICE", 300)
    x, weight = torch.randn(40, 50).half(), torch.rand(50)
    found = by_kernel(lambda x: formulas._narrow_row_losses(x, target, weight, -100, smoothing), x)
    with torch.autocast("cpu"):
        expected = by_kernel(lambda x: nt.cross_entropy(x, target, weight, None, -100, None, "none", smoothing), x)
    assert_close(found, expected, rtol=1e-3, atol=5e-4)


def test_the_name_that_torch_gives_to_another_loss_says_what_to_write():
    assert not hasattr(nt, "binary_cross_entropy")
    with pytest.raises(AttributeError, match="Write nonlin.torch.binary_cross_entropy_with_logits"):
        nt.binary_cross_entropy(torch.tensor(0.99), torch.tensor(1.0))
    with pytest.raises(ImportError, match="Write nonlin.torch.binary_cross_entropy_with_logits"):
        from nonlin.torch import binary_cross_entropy  # noqa: F401


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nt.cross_entropy(x, x, reduction="average"), "`reduction` is 'average'"),
        (lambda x: nt.cross_entropy(x, x, label_smoothing=-0.1), "`label_smoothing` is -0.1"),
        (lambda x: nt.cross_entropy(x, x, ignore_index=1), "`ignore_index` is 1"),
        (lambda x: nt.cross_entropy(x, x, torch.ones(2)), "one for each of 3 classes"),
        (lambda x: nt.cross_entropy(x, x[0]), "target has shape"),
        (lambda x: nt.cross_entropy(x, torch.tensor([0, 3]), x[0], label_smoothing=0.1), "3 at 1"),
        (lambda x: nt.binary_cross_entropy_with_logits(x, x, pos_weight=torch.ones(2)), "`pos_weight` has shape"),
        (lambda x: nt.binary_cross_entropy_with_logits(x, x, torch.ones(4, 2, 3)), "`weight` has shape"),
        (lambda x: nt.binary_cross_entropy_with_logits(x, x - 1, reduction="none"), "from 0 to 1"),
    ],
)
def test_bad_options(call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.zeros(2, 3))


LOSSES = {
    "labels": ("cross_entropy", torch.arange(6) % 5, {}),
    "smoothed": ("cross_entropy", torch.arange(6) % 5, {"label_smoothing": 0.1, "weight": torch.linspace(1, 2, 5)}),
    "unreduced": ("cross_entropy", torch.arange(6) % 5, {"reduction": "none"}),
    "soft": ("cross_entropy", torch.full((6, 5), 0.2), {}),
    "learned": ("cross_entropy", torch.full((6, 5), 0.2, requires_grad=True), {}),
    "binary": ("binary_cross_entropy_with_logits", torch.ones(6, 5), {}),
    "positive": ("binary_cross_entropy_with_logits", torch.ones(6, 5), {"pos_weight": torch.linspace(1, 2, 5)}),
}
CONTEXTS = {
    "plain": contextlib.nullcontext,
    "counted": lambda: FlopCounterMode(display=False),
    "offloaded": torch.autograd.graph.save_on_cpu,
}


@pytest.mark.parametrize("case", LOSSES)
@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize(("first", "second"), [("counted", "plain"), ("plain", "counted"), ("plain", "plain")])
def test_a_mode_may_watch_one_pass_of_a_checkpoint(case, reentrant, first, second):
    (name, target, options), x = LOSSES[case], torch.randn(6, 5, requires_grad=True)

    def loss(x, library=nt):
        return getattr(library, name)(x * 1.5, target, **options).sum()

    with CONTEXTS[first]():
        value = checkpoint(loss, x, use_reentrant=reentrant)
    with CONTEXTS[second]():
        value.backward()
    assert_close((value, x.grad), by_kernel(lambda x: loss(x, F), x))


@pytest.mark.parametrize("case", [case for case in LOSSES if LOSSES[case][0] == "cross_entropy"])
@pytest.mark.parametrize("context", CONTEXTS)
@pytest.mark.parametrize(("scale", "passes"), [(1, 1), (0.3, 1), (1, 2)])
def test_logits_may_be_edited_after_cross_entropy(case, context, scale, passes):
    (_, target, options), x = LOSSES[case], torch.randn(6, 5, requires_grad=True)

    def gradients(library):
        with CONTEXTS[context]():
            logits = x * 1.5
            loss = library.cross_entropy(logits, target, **options).sum() * scale
        logits.mul_(-3)
        inputs = [each for each in (x, target) if each.requires_grad]
        return [torch.autograd.grad(loss, inputs, retain_graph=left > 0) for left in reversed(range(passes))]

    assert_close(gradients(nt), gradients(F))


def test_edited_f16_logits_keep_their_loss_scale():
    x, label = torch.tensor([[0, -20]], dtype=torch.float16, requires_grad=True), torch.tensor([0])
    loss = nt.cross_entropy(logits := x.clone(), label)
    logits.zero_()
    (loss * 2**15).backward()
    assert x.grad[0, 1] == torch.tensor(2**15 * math.exp(-20)).half() > 0


def test_a_freed_graph_and_a_second_derivative_of_edited_logits_raise():
    x, labels = torch.randn(2, 3, requires_grad=True), torch.tensor([0, 1])
    loss = nt.cross_entropy(logits := x.clone(), labels)
    logits.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        torch.autograd.grad(loss, x, create_graph=True)
    loss.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_an_ignored_row_has_no_gradient_whatever_comes_in():
    x, labels = torch.zeros(2, 2), torch.tensor([0, -100])
    _, gradient = by_kernel(lambda x: nt.cross_entropy(x, labels, reduction="none"), x, torch.tensor([2, math.nan]))
    assert gradient.tolist() == [[-1, 1], [0, 0]]


def test_a_row_whose_loss_is_masked_has_no_gradient():
    x, labels = torch.tensor([[0, 0], [-INF, -INF]]), torch.tensor([0, 1])
    _, gradient = by_kernel(lambda x: nt.cross_entropy(x, labels, reduction="none"), x, torch.tensor([2.0, 0]))
    assert gradient.tolist() == [[-1, 1], [0, 0]]
