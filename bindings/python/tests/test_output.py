"""Softmax and the losses on NumPy arrays."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nonlin

X = np.random.default_rng(0).standard_normal((5, 19, 9)) * 3


def exact(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(
    "x",
    [X, X.T, X.transpose(1, 0, 2), X[::-1, ::2], X[:, :1], X.astype(">f8"), X.tolist(), X.astype(int), X[:, :0]],
)
def test_any_layout_and_axis(x, axis):
    expected, grad = exact(np.asarray(x, float), axis), np.cos(x)
    assert_allclose(nonlin.softmax(x, axis), expected, rtol=1e-13)
    assert_allclose(nonlin.log_softmax(x, axis), np.log(expected), atol=1e-13)
    weighted, total = (expected * grad).sum(axis, keepdims=True), grad.sum(axis, keepdims=True)
    assert_allclose(nonlin.softmax_backward(expected, grad, axis), expected * (grad - weighted), atol=1e-14)
    assert_allclose(nonlin.log_softmax_backward(np.log(expected), grad, axis), grad - expected * total, atol=1e-13)


def test_out_may_be_the_input_or_overlap_it():
    x = X.copy()
    assert nonlin.softmax(x, out=x) is x
    assert_array_equal(x, nonlin.softmax(X))
    x = X.copy()
    assert_array_equal(nonlin.softmax(x[:-1], out=x[1:]), nonlin.softmax(X[:-1]))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_masked_rows(dtype):
    x = np.array([[-np.inf, -np.inf], [-np.inf, 5]], dtype)
    assert nonlin.softmax(x).dtype == dtype
    assert_array_equal(nonlin.softmax(x).astype(float), [[np.nan, np.nan], [0, 1]])
    assert_array_equal(nonlin.softmax(x, zeros_if_masked=True).astype(float), [[0, 0], [0, 1]])


def test_cross_entropy_along_an_axis_with_an_ignored_label():
    labels = np.arange(45, dtype=np.int8).reshape(5, 9) % 19
    chosen = np.eye(19)[labels].transpose(0, 2, 1)
    labels[0] = -100
    loss, gradient = nonlin.cross_entropy(X, labels, axis=1)
    assert loss == pytest.approx(-(np.log(exact(X, 1)) * chosen)[1:].sum() / 36, rel=1e-13)
    assert_allclose(gradient[1:], (exact(X, 1) - chosen)[1:] / 36, atol=1e-15)
    assert not gradient[0].any()


@pytest.mark.parametrize(
    ("task", "targets", "predictions", "loss", "gradient"),
    [
        ("binary", [True, False], [0.5, 0.5], np.log(2), [-0.25, 0.25]),
        ("multi-label", [1.0, 1.0], [0.5, 0.5], np.log(2), [-0.25, -0.25]),
        ("multiclass", 1, [0.5, 0.5], np.log(2), [0.5, -0.5]),
        ("regression", [1, -3], [0, 0], 5, [-1, 3]),
    ],
)
def test_tasks(task, targets, predictions, loss, gradient):
    layer, outputs = nonlin.output_layer(task), np.zeros(2, np.float32)
    found = layer.loss(outputs, targets)
    assert layer.activation(outputs).tolist() == predictions
    assert (found[0], found[1].tolist(), found[1].dtype) == (pytest.approx(loss), gradient, np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nonlin.softmax(X, 3), np.exceptions.AxisError, "axis 3"),
        (lambda: nonlin.softmax(X, out=X[0]), ValueError, "`out` has shape"),
        (lambda: nonlin.softmax_backward(X, None), TypeError, "`grad`"),
        (lambda: nonlin.cross_entropy(X[0], [9] * 19), ValueError, "9 at 0, expected a class from 0 to 8, or -100"),
        (lambda: nonlin.cross_entropy(X[0, 0], np.uint64(2**64 - 100)), ValueError, "expected a class"),
        (lambda: nonlin.cross_entropy(X[0], [0.0] * 19), TypeError, "expected integers"),
        (lambda: nonlin.cross_entropy(X, [0] * 5), ValueError, r"expected \(5, 19\)"),
        (lambda: nonlin.binary_cross_entropy([[0.0], [0.0]], [0, 1]), ValueError, "`targets` has shape"),
        (lambda: nonlin.binary_cross_entropy([0.0], [-1]), ValueError, "from 0 to 1"),
        (lambda: nonlin.cross_entropy(X, X, weight=[1, 2]), ValueError, "one for each of 9 classes"),
        (lambda: nonlin.cross_entropy(X, X, label_smoothing=2), ValueError, "`label_smoothing` is 2"),
        (lambda: nonlin.cross_entropy(X, X, ignore_index=0), ValueError, "`ignore_index` is 0"),
        (lambda: nonlin.binary_cross_entropy([0.0], [0], reduction="all"), ValueError, "`reduction` is 'all'"),
        (lambda: nonlin.binary_cross_entropy([0.0], [0], weight=[1, 2]), ValueError, "`weight` has shape"),
        (lambda: nonlin.output_layer("ranking"), ValueError, "multi_class"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_targets_are_not_rounded_to_the_type_of_the_outputs(dtype):
    x, doubt = np.array([20], dtype), 2.0**-26
    loss, gradient = nonlin.binary_cross_entropy(x, [1 - doubt])
    assert_allclose(loss, np.log1p(np.exp(-20)) + 20 * doubt, rtol=1e-12)
    assert gradient.dtype == dtype
    with pytest.raises(ValueError, match="expected a probability"):
        nonlin.binary_cross_entropy(x, [1 + doubt])
    loss, gradient = nonlin.squared_error(np.array([32768], dtype), np.array([32769]))
    assert (loss, gradient.dtype, float(gradient[0])) == (1, dtype, -2)
    assert nonlin.squared_error(np.array([57344], dtype), [70000.0])[0] == 12656**2


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("is_soft", [False, True])
def test_cross_entropy_with_weights_smoothing_and_each_reduction(axis, is_soft):
    classes, random = X.shape[axis], np.random.default_rng(1)
    labels, weight = random.integers(classes, size=X.sum(axis).shape), random.random(classes)
    targets = np.moveaxis(exact(np.cos(X), axis), axis, -1) if is_soft else np.eye(classes)[labels]
    masses = np.moveaxis((0.8 * targets + 0.2 / classes) * weight, -1, axis)
    losses = -(masses * np.log(exact(X, axis))).sum(axis)
    gradient = masses.sum(axis, keepdims=True) * exact(X, axis) - masses
    given, count = (np.moveaxis(targets, -1, axis), labels.size) if is_soft else (labels, weight[labels].sum())
    for reduction, loss, divisor in (("none", losses, 1), ("sum", losses.sum(), 1), ("mean", losses.sum(), count)):
        found = nonlin.cross_entropy(X, given, axis=axis, weight=weight, label_smoothing=0.2, reduction=reduction)
        assert_allclose(found[0], loss / divisor, rtol=1e-13, strict=True)
        assert_allclose(found[1], gradient / divisor, atol=1e-14)


@pytest.mark.parametrize("shape", [(), (9,), (19, 1), (5, 1, 9), (5, 19, 9)])
def test_binary_weights_broadcast(shape):
    random = np.random.default_rng(2)
    targets, weight, pos_weight = random.random(X.shape), random.random(shape), random.random(shape) * 4
    positive, negative = weight * pos_weight * targets, weight * (1 - targets)
    losses, gradient = nonlin.binary_cross_entropy(X, targets, weight=weight, pos_weight=pos_weight, reduction="none")
    assert_allclose(losses, positive * np.logaddexp(0, -X) + negative * np.logaddexp(0, X), rtol=1e-13)
    assert_allclose(gradient, (positive + negative) / (1 + np.exp(-X)) - positive, atol=1e-14)


def test_losses_that_are_nan_in_the_textbook_formulas():
    x = np.random.default_rng(3).standard_normal((70_000, 5)).astype(np.float16)
    loss, gradient = nonlin.cross_entropy(x, np.zeros(70_000, int), label_smoothing=0.1)
    assert loss == pytest.approx(-(np.log(exact(x.astype(float), 1)) @ [0.92, *[0.02] * 4]).mean(), rel=1e-6)
    assert gradient.dtype == np.float16
    assert nonlin.binary_cross_entropy([-np.inf, 0], [0, 0], reduction="sum")[0] == pytest.approx(np.log(2))
    assert nonlin.cross_entropy([[0, -np.inf, 1]], [[0, 0, 1]])[0] == pytest.approx(np.log1p(np.exp(-1)))


def test_a_columns_bits_do_not_depend_on_the_other_columns():
    x = np.random.default_rng(4).standard_normal((1000, 600), np.float32)
    for function in (nonlin.softmax, nonlin.log_softmax):
        whole = function(x, 0)
        for columns in (slice(15), slice(1), slice(3, 20), 7):
            assert_array_equal(function(x[:, columns], 0), whole[:, columns])
        assert_array_equal(function(np.asfortranarray(x), 0), whole)


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
def test_running_out_of_working_memory_is_an_error():
    # The result fits, and the f32 copy of the row does not.
    program = """
import resource, numpy, nonlin, pytest
logits = numpy.zeros(1 << 25, numpy.float16)
nonlin.set_num_threads(1)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (96 << 20),) * 2)
for call in (nonlin.softmax, lambda x: nonlin.cross_entropy(x, 0)):
    with pytest.raises(MemoryError, match="bytes could not be allocated"):
        call(logits)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
