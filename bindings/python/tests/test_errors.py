"""Bad arguments get an error that names them, and nothing is written."""

import numpy as np
import pytest

import nonlin

X = np.ones((2, 3), np.float32)

CASES = [
    (ValueError, "nearest names are gelu", lambda out: nonlin.forward("gelo", X, out=out)),
    (ValueError, "a gate", lambda out: nonlin.forward("swiglu", X, out=out)),
    (ValueError, "no parameter `alpha`", lambda out: nonlin.gelu(X, out, alpha=1)),
    (ValueError, "`beta` of softplus", lambda out: nonlin.softplus(X, out, beta=0)),
    (ValueError, "`alpha` of elu", lambda out: nonlin.elu(X, out, alpha=np.nan)),
    (ValueError, "`alpha` is not a finite", lambda out: nonlin.elu(X, out, alpha=10**400)),
    (TypeError, "`alpha` is '1'", lambda out: nonlin.elu(X, out, alpha="1")),
    (ValueError, "needs the parameter `limit`", lambda out: nonlin.swiglu_gpt_oss(X, X, out)),
    (TypeError, "`x` has dtype complex", lambda out: nonlin.gelu(X + 1j, out)),
    (TypeError, "`x` has dtype <U", lambda out: nonlin.gelu("1.0", out)),
    (TypeError, "`grad` has dtype object", lambda out: nonlin.backward("gelu", X, None, out=out)),
    (TypeError, "`x` is a masked", lambda out: nonlin.gelu(np.ma.masked_less(X, 0), out)),
    (TypeError, "`out` is a list", lambda out: nonlin.gelu(X, [0] * 6)),
    (TypeError, "`out` has dtype float32", lambda out: nonlin.gelu(X.astype(float), out)),
    (ValueError, "`out` has shape", lambda out: nonlin.gelu(X, out.reshape(3, 2))),
    (ValueError, "`out` is read-only", lambda out: nonlin.gelu(X, np.broadcast_to(out, out.shape))),
    (ValueError, r"`value` has shape \(3, 2\)", lambda out: nonlin.swiglu(X, X.T, out)),
    (ValueError, "only `grad` may", lambda out: nonlin.backward("gelu", X[0], X, out=out)),
    (ValueError, "only `grad` may", lambda out: nonlin.gated_backward("glu", X, X[0], X)),
    (ValueError, "even length", lambda out: nonlin.gated_packed("glu", X, layout="gate_first")),
    (ValueError, "even length", lambda out: nonlin.gated_packed("glu", 1.0, layout="gate_first")),
    (ValueError, "unknown layout", lambda out: nonlin.gated_packed("glu", X.T, layout="first")),
    (
        ValueError,
        "`out` has shape",
        lambda out: nonlin.gated_packed("glu", X[:, :2].copy(), layout="gate_first", out=out),
    ),
    (ValueError, "`axis` is 2", lambda out: nonlin.prelu(X, [1, 2], axis=2)),
    (ValueError, "`axis` is missing", lambda out: nonlin.prelu(X, [1, 2])),
    (ValueError, "`slope` has 2 elements", lambda out: nonlin.prelu(X, [1, 2], axis=-1)),
    (ValueError, "`slope` has shape", lambda out: nonlin.prelu(X, X, axis=0)),
    (ValueError, "`n` is -1", lambda out: nonlin.set_num_threads(-1)),
    (ValueError, "`approximate` of Gelu", lambda out: nonlin.from_onnx("Gelu", approximate="fast")),
]


@pytest.mark.parametrize(("kind", "message", "call"), CASES, ids=[message for _, message, _ in CASES])
def test_error(kind, message, call):
    out = np.full_like(X, 7)
    with pytest.raises(kind, match=message):
        call(out)
    assert (out == 7).all()
