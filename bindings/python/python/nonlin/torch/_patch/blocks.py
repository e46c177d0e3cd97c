"""Finding feed-forward blocks among a method's steps."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from inspect import signature

import torch
from torch import nn

from .._hooks import is_intercepted
from . import resemblance, rules
from .activations import Identified, code_names, identify, identify_steps, mentions_activation, try_identify
from .assumptions import Assumptions
from .fused import Block, Projection, Rewritten, Size
from .guards import Path
from .install import Refusal, original_class
from .library import assume_bypassed, assume_method
from .sandbox import Unguardable
from .trace import Step, Trace, half, is_conv1d, is_linear, trace

# Methods that may hold a block, and whether it is spread over children: BERT's, DistilBERT's, torch's, and any other.
_METHODS = {"feed_forward_chunk": True, "ff_chunk": False, "_ff_block": False, "forward": False}
_PRODUCTS = (torch.mul, torch.Tensor.mul, torch.Tensor.mul_, torch.Tensor.__mul__)
# Of the largest output. The original rounds to 16 bits after every step.
_TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 2**-4, torch.float16: 2**-7}
_NO_BLOCK = "it computes something other than down(act(up x)) or down(act(gate x) * up x)"
_NOT_APART = (
    "its forward takes more than one input; to fuse its block, move the linear layers and the activation "
    "into a module of their own, such as an nn.Sequential"
)


class _Unfit(Refusal):
    """The method has the form of a block, but nonlin cannot run it or would not gain."""


class _Match:
    """Walks back from a down projection to the block's input, collecting the steps on the way."""

    def __init__(self, traced: Trace, down: Step) -> None:
        self.traced = traced
        self.covered: dict[int, Step] = {}
        self.assumptions = Assumptions(traced.module(()))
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
        projections = gate, up, down_projection
        self.block = Block(self.activation, *projections, tuple(self.dropouts), steps, *self.sources)

    def _is_linear(self, step: Step) -> bool:
        return isinstance(step.target, tuple) and is_linear(self.traced.module(step.target))

    def _cover(self, step: Step) -> None:
        if isinstance(step.target, tuple):
            if len(step.args) != 1 or step.kwargs:
                raise Refusal(_NO_BLOCK)
            assume_bypassed(self.assumptions, step.target)
        self.covered[step.number] = step

    def _cover_activation(self, step: Step, path: Path) -> Identified:
        try:
            found, assumptions = identify(self.traced.module(path))
        except Refusal as refusal:
            raise Refusal(f"{'.'.join(path)} is not a known activation: {refusal}") from refusal
        self._cover(step)
        self.assumptions.include(assumptions, path)
        return found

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
            assume_method(self.assumptions, producer.target, "forward", "torch")
            self.dropouts.append(producer.target)
        elif (found := try_identify(module)) is not None and found.name == "identity":
            self._cover_activation(producer, producer.target)
        else:
            return producer
        return self._producer(producer)

    def _activated(self, step: Step) -> Projection:
        projection = self._projection(self._producer(step))
        if isinstance(step.target, tuple):
            self.activation = self._cover_activation(step, step.target)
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
        assume_method(self.assumptions, step.target, "forward", "transformers" if is_conv1d(module) else "torch")
        for name in ("weight", "bias"):
            self.assumptions.registered(step.target, name)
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
    for path in sorted(match.traced.assumptions.bypassed | match.assumptions.bypassed):
        if is_intercepted(modules[path]):
            raise Refusal(f"{'.'.join(path)} has a hook or a replaced forward")
    weights = match.block.weights(modules)
    if weights is None or not all(weight.is_cpu for weight in weights.values()):
        raise Refusal("its weights are not ordinary CPU parameters of one dtype")
    rules.check_vectorised()
    if weights["down"].dtype not in rules.BLOCK_DTYPES:
        raise Refusal(f"nonlin is not faster in {weights['down'].dtype} on this processor")
    count = sum(weight.numel() for weight in weights.values() if weight.dim() == 2)
    fewest = rules.fewest_tokens(match.activation.name, count)
    if fewest is None:
        raise Refusal(f"a {match.activation.name} block this small is not faster in nonlin")
    _probe(match, modules, weights)
    return Size(weights["up"].shape[1], fewest)


def _probe(match: _Match, modules: dict[Path, nn.Module], weights: dict[str, torch.Tensor]) -> None:
    up = weights["up"]
    x = torch.randn(3, up.shape[1], generator=torch.Generator().manual_seed(0), device="cpu", dtype=torch.float32)
    x, block = x.to(up), match.block
    calls: dict[Path, Callable[..., torch.Tensor]] = {
        path: partial(original_class(modules[path]).forward, modules[path]) for path in match.assumptions.bypassed
    }
    calls |= dict.fromkeys(match.dropouts, torch.clone)
    try:
        with torch.no_grad(), torch.autocast(up.device.type, enabled=False):
            theirs = block.original(x, calls).float()
            ours = block.compute(x, weights)
            error = (ours.float() - theirs).abs().max()
    except (RuntimeError, TypeError, ValueError) as failure:
        raise Refusal(f"it fails on the probe: {failure}") from failure
    if not (error.isfinite() and error <= _TOLERANCES[up.dtype] * theirs.abs().max()):
        raise Refusal(f"nonlin's result differs by {error:.2g} on the probe")


def _inputs(module: nn.Module) -> list[bool]:
    """For each named argument of `forward`, whether it is required."""
    arguments = list(signature(original_class(module).forward).parameters.values())[1:]
    return [it.default is it.empty for it in arguments if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]


def _traced(module: nn.Module, method: str) -> Trace:
    try:
        return trace(module, method, inline=_METHODS[method])
    except Refusal as refusal:
        # The tracer names its first obstacle, and in a whole transformer layer it would not help to remove that.
        inputs, has_sublayers = _inputs(module), any(it._modules and not is_linear(it) for it in module.children())
        is_decorated = hasattr(original_class(module).forward, "__wrapped__")
        if method == "forward" and (sum(inputs) > 1 or (len(inputs) > 1 and (has_sublayers or is_decorated))):
            raise Refusal(_NOT_APART) from refusal
        raise


def _rewritten(module: nn.Module, method: str) -> Rewritten:
    traced = _traced(module, method)
    modules = {path: traced.module(path) for path in traced.assumptions.options}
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
        traced.assumptions.include(match.assumptions)
    if not taken:
        raise (Refusal if reason == _NO_BLOCK else _Unfit)(reason)
    others = modules.keys() - traced.assumptions.bypassed - {()}
    if traced.read_dtype and any(type(modules[path]) is not nn.Dropout for path in others):
        raise Refusal("it reads a dtype, which a layer outside the block may change")
    return Rewritten.of(method, steps, traced, sizes)


def _calls(kind: type[nn.Module], method: str) -> bool:
    """Whether `forward` names the method. A subclass may inherit it and have no use for it."""
    for base in kind.__mro__:
        if "forward" in vars(base):
            names = code_names(vars(base)["forward"])
            if method in names or "forward" not in names:
                return method in names
    return False


def _resembles_block(module: nn.Module, refusal: Refusal) -> bool:
    children = list(module.children())
    if any(each.name != "identity" for each in filter(None, map(try_identify, children))):
        return True
    if resemblance.has_activation(module) or any(map(resemblance.is_first_half_of_block, children[:-1])):
        return True
    # Attention has linear layers too, but more arguments.
    if sum(map(is_linear, children)) < 2 or len(_inputs(module)) != 1:
        return False
    is_specific = isinstance(refusal, Unguardable | _Unfit) or mentions_activation(module)
    return is_specific or any(map(resemblance.may_be_activation, children))


def replacement(module: nn.Module) -> Rewritten | None:
    """None if `module` does not even look like a block."""
    kind, children = original_class(module), list(module.children())
    method = next(name for name in _METHODS if name == "forward" or (hasattr(kind, name) and _calls(kind, name)))
    if method == "forward" and sum(any(map(is_linear, (child, *child.children()))) for child in children) < 2:
        return None
    try:
        return _rewritten(module, method)
    except Refusal as refusal:
        if method != "forward" or _resembles_block(module, refusal):
            raise
        return None
