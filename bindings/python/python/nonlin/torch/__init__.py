"""nonlin's activations and gates for PyTorch, as functions and modules with autograd.

>>> import nonlin.torch as nt
>>> y = nt.gelu(x, approximate="tanh")
>>> h = nt.swiglu(gate, value)
>>> model = nn.Sequential(nn.Linear(64, 512), nt.SwiGLU(layout="gate_first"), nn.Linear(256, 64))
"""

import sys as _sys

from . import init
from ._block import feed_forward
from ._block_module import FeedForward
from ._calls import backward, forward, gated, gated_backward, gated_packed, prelu
from ._diagnose import Monitor, diagnose
from ._dropout import AlphaDropout, SELULayer, alpha_dropout
from ._functions import FUNCTIONS as _FUNCTIONS
from ._initialize import InitializeReport, initialize
from ._kernels import share_torch_threads as _share_torch_threads
from ._matched import matched_feed_forward
from ._mixture import Mixture, mixture
from ._modules import MODULES as _MODULES
from ._modules import Activation, Fitted, Gate
from ._output import (
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    LogSoftmax,
    Softmax,
    binary_cross_entropy_with_logits,
    cross_entropy,
    log_softmax,
    output_layer,
    softmax,
    squared_error,
)
from ._patch import PatchReport, patch, unpatch

__all__ = ["Activation", "Gate", "backward", "forward", "gated", "gated_backward", "gated_packed", "prelu"]
__all__ += ["FeedForward", "feed_forward", "matched_feed_forward"]
__all__ += ["AlphaDropout", "SELULayer", "alpha_dropout", "init"]
__all__ += ["PatchReport", "patch", "unpatch"]
__all__ += ["InitializeReport", "initialize"]
__all__ += ["Fitted", "Mixture", "mixture"]
__all__ += ["Monitor", "diagnose"]
__all__ += [
    "BCEWithLogitsLoss",
    "CrossEntropyLoss",
    "LogSoftmax",
    "Softmax",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "log_softmax",
    "output_layer",
    "softmax",
    "squared_error",
]
__all__ += [*_FUNCTIONS, *_MODULES]
globals().update(_FUNCTIONS, **_MODULES)
_share_torch_threads()


def __getattr__(name: str) -> object:
    if name != "binary_cross_entropy":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # `from ... import` would replace an AttributeError's message with its own, and `hasattr` needs that type.
    is_import = _sys._getframe(1).f_code.co_name == "_handle_fromlist"
    raise (ImportError if is_import else AttributeError)(
        "nonlin.torch.binary_cross_entropy was removed, since it took logits where torch's takes probabilities."
        " Write nonlin.torch.binary_cross_entropy_with_logits, which takes the same arguments."
    )
