"""Feed-forward blocks that can be compared fairly."""

import itertools
from typing import Any

import torch

from nonlin._native import gated_hidden

from ._block_module import FeedForward, names_a_gate
from ._layer_schemes import set_scheme
from ._seeds import seed_tensor


def _matchable(dim: int, least: int, bias: bool) -> int:
    return next(hidden for hidden in itertools.count(least) if gated_hidden(dim, hidden, bias))


def matched_feed_forward(
    activation: str,
    dim: int,
    hidden: int | None = None,
    *,
    gated: bool | None = None,
    bias: bool = False,
    residual_branches: int = 1,
    generator: torch.Generator | None = None,
    device: torch.device | str | None = None,
    dtype: torch.dtype | None = None,
    **parameters: float,
) -> FeedForward:
    """A `FeedForward` within 1% of the parameters of a plain block of width `hidden`, with weights that suit it.

    `hidden` is 4·`dim`, or just above where a gate could not match that. `residual_branches` is how many branches add
    to the model's residual stream, and divides the output's variance. Every activation takes one draw from
    `generator`, or from torch's own, so the rest of the model and the order of the data stay paired.
    """
    gated = names_a_gate(activation) if gated is None else gated
    plain = _matchable(dim, 4 * dim, bias) if hidden is None else hidden
    width = gated_hidden(dim, plain, bias) if gated else plain
    if width is None:
        better = _matchable(dim, plain, bias)
        raise ValueError(f"`hidden` is {plain}, which no gated block matches within 1%: the next that does is {better}")
    keywords: dict[str, Any] = {"gated": gated, **parameters}
    # On a real device, the layers' own initialisers would draw as many numbers as the arm has weights.
    block = FeedForward(dim, width, activation, bias=bias, device="meta", dtype=dtype, **keywords)
    block.to_empty(device=torch.get_default_device() if device is None else device)
    seed = int(seed_tensor(generator))
    # The suited gain makes up for the activation, so it goes to the layer that follows it.
    set_scheme(block.down, seed, activation, residual_branches=residual_branches, **keywords)
    for offset, layer in enumerate(filter(None, (block.up, block.gate)), 1):
        set_scheme(layer, seed + offset, "lecun")
    return block
