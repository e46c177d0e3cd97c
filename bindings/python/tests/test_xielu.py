"""xIELU against mpmath, around the roots where its terms cancel."""

import ml_dtypes
import mpmath as mp
import numpy as np
import pytest

import nonlin


def value(x, n):
    return n * (mp.expm1(min(x, mp.mpf(-1) / 10**6)) - x) + x / 2


def slope(x, n):
    return n * mp.expm1(x) + 0.5


def worst_ulps(found, exact):
    step = np.spacing(np.abs(np.array([float(y) for y in exact]).astype(found.dtype))).astype(float)
    return max(abs(mp.mpf(float(got)) - want) / ulp for got, want, ulp in zip(found, exact, step, strict=True))


def test_the_input_nearest_the_root():
    assert nonlin.xielu(np.float32(-2.43248415)) == pytest.approx(-1.105e-8, rel=1e-3, abs=0)


@pytest.mark.parametrize(
    ("dtype", "bounds", "nearest"),
    [
        (np.float32, (4, 8), 0),
        (np.float16, (0.51, 0.51), 0),
        (ml_dtypes.bfloat16, (0.51, 0.51), 0),
        # Nearer than this, f64 has an absolute allowance.
        (np.float64, (4, 8), 64),
    ],
)
@mp.workprec(200)
def test_both_roots_for_any_n(dtype, bounds, nearest):
    bits = np.dtype(f"i{np.dtype(dtype).itemsize}")
    offsets = np.array([sign * (nearest + step) for sign in (-1, 1) for step in (0, 1, 2, 7, 100)], bits)
    for n in np.float32([0.8, *0.5 + np.random.default_rng(0).lognormal(-1, 1.5, 40)]).tolist():
        slope_root = mp.log(1 - 0.5 / mp.mpf(n))
        value_root = mp.findroot(lambda x, n=n: value(x, n), (-n / (n - 0.5) - 1, slope_root), solver="anderson")
        x, at = (
            (np.array(float(root)).astype(dtype).view(bits) + offsets).view(dtype) for root in (value_root, slope_root)
        )
        assert worst_ulps(nonlin.xielu(x, n=n), [value(mp.mpf(float(it)), n) for it in x]) <= bounds[0]
        found = nonlin.backward("xielu", at, np.ones_like(at), n=n)
        assert worst_ulps(found, [slope(mp.mpf(float(it)), n) for it in at]) <= bounds[1]
