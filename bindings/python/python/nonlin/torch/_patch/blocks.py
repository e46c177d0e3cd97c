"""Finding feed-forward blocks among a method's steps."""

import sys
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import nn

from nonlin import _native

from .. import _cuda
from .._calls import flattened
from .._hooks import is_intercepted
from . import rules
from .activations import Identified, identify, identify_steps, is_filed_as_activation, try_identify
from .fused import Block, Projection, Rewritten, Size
from .guards import Guard, Path
from .install import Refusal, original_class
from .trace import Step, Trace, half, is_conv1d, is_linear, trace

# Methods that may hold a block, and whether it is spread over children: BERT's, DistilBERT's, torch's, and any other.
_METHODS = {"feed_forward_chunk": True, "ff_chunk": False, "_ff_block": False, "forward": False}
_PRODUCTS = (torch.mul, torch.Tensor.mul, torch.Tensor.mul_, torch.Tensor.__mul__)
# Of the largest output. The original rounds to 16 bits after every step.
_TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 2**-4, torch.float16: 2**-7}
_NO_BLOCK = "it computes something other than down(act(up x)) or down(act(gate x) * up x)"


class _Match:
    """Walks back from a down projection to the block's input, collecting the steps on the way."""

    def __init__(self, traced: Trace, down: Step) -> None:
        self.traced = traced
        self.covered: dict[int, Step] = {}
        self.guards: list[Guard] = []
        self.dropouts: list[Path] = []
        self.sources: set[int] = set()
        self.activation: Identified
        down_projection = self._linear(down)
        hidden = self._producer(down)
        if hidden.target in _PRODUCTS and len(hidden.inputs()) == 2:
            self._cover(hidden)
            value, activated = self._producer(hidden, 0), self._producer(hidden, 1)
            if activated.target is half or self._is_linear(activated):
                value, activated = activated, value
            gate, up = self._activated(activated), self._projection(value)
        else:
            gate, up = None, self._activated(hidden)
        self._check_self_contained(down)
        steps = tuple(self.covered[number] for number in sorted(self.covered))
        # A fitted table has no CUDA kernel.
        has_gpu_gate = gate is not None and self.activation.name in _native.activations()
        projections = gate, up, down_projection
        self.block = Block(self.activation, *projections, tuple(self.dropouts), steps, has_gpu_gate, *self.sources)

    def _is_linear(self, step: Step) -> bool:
        return isinstance(step.target, tuple) and is_linear(self.traced.module(step.target))

    def _cover(self, step: Step) -> None:
        if isinstance(step.target, tuple):
            if len(step.args) != 1 or step.kwargs:
                raise Refusal(_NO_BLOCK)
            module = self.traced.module(step.target)
            owner = original_class(module)
            if owner.__call__ is not nn.Module.__call__:
                raise Refusal(f"{'.'.join(step.target)} has its own __call__")
            self.guards.append(Guard(step.target, type(module), (), (owner, "forward", owner.forward), None))
        self.covered[step.number] = step

    def _cover_activation(self, step: Step, path: Path, found: Identified) -> None:
        self._cover(step)
        self.guards[-1] = replace(found.guards[0], path=path)

    def _producer(self, step: Step, index: int = 0) -> Step:
        """The step that made one of this step's inputs, looking through dropouts and identities."""
        inputs = step.inputs()
        if len(inputs) <= index or inputs[index] == 0:
            raise Refusal(_NO_BLOCK)
        producer = self.traced.steps[inputs[index] - 1]
        if not isinstance(producer.target, tuple):
            return producer
        module = self.traced.module(producer.target)
        if type(module) is nn.Dropout:
            self._cover(producer)
            self.dropouts.append(producer.target)
        elif (found := try_identify(module)) is not None and found.name == "identity":
            self._cover_activation(producer, producer.target, found)
        else:
            return producer
        return self._producer(producer)

    def _activated(self, step: Step) -> Projection:
        projection = self._projection(self._producer(step))
        if isinstance(step.target, tuple):
            try:
                self.activation = identify(self.traced.module(step.target))
            except Refusal as refusal:
                raise Refusal(f"{'.'.join(step.target)} is not a known activation: {refusal}") from refusal
            self._cover_activation(step, step.target, self.activation)
        else:
            self.activation = identify_steps([step], step.inputs()[0], step.number)
            self._cover(step)
        return projection

    def _projection(self, step: Step) -> Projection:
        part = None
        if step.target is half:
            self._cover(step)
            part, step = step.args[1], self._producer(step)
        projection = replace(self._linear(step), half=part)
        self.sources.update(step.inputs())
        return projection

    def _linear(self, step: Step) -> Projection:
        if not isinstance(step.target, tuple) or not self._is_linear(step):
            raise Refusal(_NO_BLOCK)
        module = self.traced.module(step.target)
        kind = type(module)
        if not is_conv1d(module) and (kind.forward is not nn.Linear.forward or hasattr(kind, "weight")):
            raise Refusal(f"{'.'.join(step.target)} is a {kind.__module__}.{kind.__name__}, not a plain linear layer")
        self._cover(step)
        return Projection(step.target, is_conv1d(module), None)

    def _check_self_contained(self, down: Step) -> None:
        """The block has one input, nothing else runs in the middle of it, and nothing else needs its hidden values."""
        outside = [step for step in self.traced.steps if step.number not in self.covered]
        needed = {self.traced.result, *(number for step in outside for number in step.inputs())} - {down.number}
        unbroken = len(self.covered) == down.number - min(self.covered) + 1
        if len(self.sources) != 1 or not unbroken or needed & self.covered.keys():
            raise Refusal(_NO_BLOCK)


def _checked(match: _Match, modules: dict[Path, nn.Module]) -> Size:
    """Refuse a block that is hooked, would not gain, or gives another result."""
    for guard in (*match.traced.guards(), *match.guards):
        if guard.path and guard.code is not None and is_intercepted(modules[guard.path]):
            raise Refusal(f"{'.'.join(guard.path)} has a hook or a replaced forward")
    weights = match.block.weights(modules)
    devices = {weight.device for weight in (weights or {}).values()}
    if weights is None or len(devices) > 1 or devices.pop().type not in ("cpu", "cuda"):
        raise Refusal("its weights are not ordinary CPU parameters, or CUDA ones, of one dtype and on one device")
    count = sum(weight.numel() for weight in weights.values() if weight.dim() == 2)
    fewest = rules.fewest_tokens(match.activation.name, count)
    if _cuda.is_on_gpu(weights["down"]):
        _check_gpu_gate(match.block, weights["down"])
    else:
        rules.check_vectorised()
        if weights["down"].dtype not in rules.BLOCK_DTYPES:
            raise Refusal(f"nonlin is not faster in {weights['down'].dtype} on this processor")
        if fewest is None:
            raise Refusal(f"a {match.activation.name} block this small is not faster in nonlin")
    _probe(match, modules, weights)
    return Size(weights["up"].shape[1], weights["up"].shape[0], fewest or (sys.maxsize, sys.maxsize))


def _check_gpu_gate(block: Block, weight: torch.Tensor) -> None:
    if block.gate is None:
        raise Refusal("on a GPU nonlin is faster only in a gated block")
    function = block.activation.name, *flattened(block.activation.parameters)
    if not block.has_gpu_gate or _cuda.passes(weight, True, block.packed_layout(), *function) is None:
        raise Refusal(f"nonlin has no kernel for its gate in {weight.dtype} on this GPU")


def _probe(match: _Match, modules: dict[Path, nn.Module], weights: dict[str, torch.Tensor]) -> None:
    up = weights["up"]
    x = torch.randn(3, up.shape[1], generator=torch.Generator().manual_seed(0), device="cpu", dtype=torch.float32)
    x, block = x.to(up), match.block
    calls: dict[Path, Callable[..., torch.Tensor]] = {
        path: original_class(module).forward.__get__(module) for path, module in modules.items()
    }
    calls |= dict.fromkeys(match.dropouts, torch.clone)
    try:
        with torch.no_grad(), torch.autocast(up.device.type, enabled=False):
            theirs = block.original(x, calls).float()
            ours = block.compute_on_gpu(x, modules) if _cuda.is_on_gpu(up) else block.compute(x, weights)
            error = (ours.float() - theirs).abs().max()
    except (RuntimeError, TypeError, ValueError) as failure:
        raise Refusal(f"it fails on the probe: {failure}") from failure
    if not (error.isfinite() and error <= _TOLERANCES[up.dtype] * theirs.abs().max()):
        raise Refusal(f"nonlin's result differs by {error:.2g} on the probe")


def _rewritten(module: nn.Module, method: str) -> Rewritten:
    traced = trace(module, method, inline=_METHODS[method])
    guards = {guard.path: guard for guard in traced.guards()}
    modules = {path: traced.module(path) for path in guards}
    steps: dict[int, Step | Block] = {step.number: step for step in traced.steps}
    reason, taken, sizes = _NO_BLOCK, 0, []
    for step in traced.steps:
        try:
            match = _Match(traced, step)
            if min(match.covered) <= taken:
                continue
            sizes.append(_checked(match, modules))
        except Refusal as refusal:
            reason = str(refusal) if reason == _NO_BLOCK else reason
            continue
        for number in match.covered.keys() - {step.number}:
            del steps[number]
        steps[step.number], taken = match.block, step.number
        for guard in match.guards:
            guards[guard.path] = replace(guard, options=guard.options + guards[guard.path].options)
    if not taken:
        raise Refusal(reason)
    return Rewritten.of(method, steps, traced, tuple(guards.values()), sizes)


def replacement(module: nn.Module) -> Rewritten | None:
    """None if `module` does not even look like a block."""
    method = next(name for name in _METHODS if hasattr(type(module), name))
    children = list(module.children())
    if method == "forward" and sum(any(map(is_linear, (child, *child.children()))) for child in children) < 2:
        return None
    try:
        return _rewritten(module, method)
    except Refusal:
        found = filter(None, map(try_identify, children))
        has_activation = any(each.name != "identity" for each in found) or any(map(is_filed_as_activation, children))
        if method != "forward" or has_activation:
            raise
        return None
