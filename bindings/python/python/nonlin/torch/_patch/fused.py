"""What a patched block does at each call: check that nothing has changed, gather the weights, and run."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, is_grad_enabled, nn
from torch._C import _is_tracing
from torch.compiler import is_dynamo_compiling, is_exporting
from torch.nn import Parameter

from .._block import feed_forward
from .._checkpoints import is_checkpointed
from .._direct import is_plain
from .._hooks import has_global_hooks
from . import rules
from .activations import Identified
from .guards import Guard, Path
from .trace import Step, Trace, replay

_ORDINARY = (Parameter, Tensor)


@dataclass(frozen=True, slots=True)
class Projection:
    """A linear layer, or one half of its outputs."""

    path: Path
    transposed: bool
    half: int | None


@dataclass(frozen=True, slots=True)
class Size:
    """The input's width, and the tokens that a call needs to gain, without and with gradients."""

    width: int
    fewest_tokens: tuple[int, int]


@dataclass(frozen=True, slots=True)
class Block:
    activation: Identified
    gate: Projection | None
    up: Projection
    down: Projection
    dropouts: tuple[Path, ...]
    # The original steps that it stands for.
    steps: tuple[Step, ...]
    source: int

    def inputs(self) -> list[int]:
        return [self.source]

    def drops(self, modules: dict[Path, Any]) -> bool:
        return any(modules[path].training and modules[path].p != 0 for path in self.dropouts)

    def weights(self, modules: dict[Path, Any]) -> dict[str, Tensor] | None:
        """`feed_forward`'s arguments as the layers now hold them, if they are ordinary tensors of one dtype."""
        found: dict[str, Tensor] = {}
        dtype = None
        roles = (("down", "down_bias", self.down), ("up", "up_bias", self.up), ("gate", "gate_bias", self.gate))
        for role, bias_role, projection in roles:
            if projection is None:
                continue
            parameters = modules[projection.path]._parameters
            weight, bias = parameters.get("weight"), parameters.get("bias", False)
            if type(weight) not in _ORDINARY:
                return None
            if dtype is None:
                dtype = weight.dtype
            elif weight.dtype != dtype:
                return None
            weight = weight.t() if projection.transposed else weight
            found[role] = weight if projection.half is None else weight.chunk(2)[projection.half]
            if bias is not None:
                if type(bias) not in _ORDINARY or bias.dtype != dtype:
                    return None
                found[bias_role] = bias if projection.half is None else bias.chunk(2)[projection.half]
        return found

    def compute(self, x: Tensor, weights: dict[str, Tensor]) -> Tensor:
        return feed_forward(self.activation.name, x, **weights, **self.activation.parameters)

    def compute_or_replay(self, x: Tensor, weights: dict[str, Tensor], modules: dict[Path, Any]) -> Tensor:
        """An earlier layer may give anything, and torch broadcasts some shapes that are no block's."""
        if self.source and (type(x) not in _ORDINARY or x.dtype != weights["down"].dtype):
            return self.original(x, modules)
        try:
            return self.compute(x, weights)
        except ValueError:
            return self.original(x, modules)

    def original(self, x: Tensor, modules: dict[Path, Any]) -> Tensor:
        return replay(self.steps, modules, {self.source: x})[self.steps[-1].number]


@dataclass(frozen=True, slots=True)
class Rewritten:
    """A method's steps, with blocks in the place of some."""

    method: str
    # Each has its number, and the numbers of the values that are not needed after it.
    steps: tuple[tuple[int, Step | Block, tuple[int, ...]], ...]
    blocks: tuple[tuple[int, Block], ...]
    result: int
    guard: Guard
    inside: tuple[Path, ...]
    size: Size
    # Then its steps are known only for an input and weights of one dtype.
    reads_dtype: bool
    arity = 1

    @staticmethod
    def of(method: str, steps: dict[int, Step | Block], traced: Trace, sizes: list[Size]) -> "Rewritten":
        result = traced.result
        last_use = {value: number for number, step in steps.items() for value in step.inputs() if value != result}
        listed = tuple(
            (number, step, tuple({value for value in step.inputs() if last_use.get(value) == number}))
            for number, step in steps.items()
        )
        blocks = tuple((number, step) for number, step in steps.items() if isinstance(step, Block))
        size = Size(sizes[0].width, max(size.fewest_tokens for size in sizes))
        called = {step.target for step in steps.values() if isinstance(step, Step)}
        inside = tuple(path for path in traced.assumptions.bypassed if path not in called)
        return Rewritten(
            method, listed, blocks, result, traced.assumptions.guard(method), inside, size, traced.read_dtype
        )

    def describe(self, module: nn.Module) -> str:
        modules = self.guard(module) or {}
        return ", ".join(
            f"{'plain' if block.gate is None else 'gated'} {block.activation} block"
            + (" (idle while its dropout is active)" if block.drops(modules) else "")
            for _, block in self.blocks
        )

    def run(self, module: nn.Module, /, *args: Any) -> Tensor | None:
        x: Tensor = args[0]
        is_compiling = is_dynamo_compiling()
        # Exporters and tracers get the original operations, which they all know.
        if type(x) not in _ORDINARY or x.is_nested or (is_exporting() if is_compiling else _is_tracing()):
            return None
        # Size comes first, to keep small calls cheap.
        width, (fewest, fewest_with_grad) = self.size.width, self.size.fewest_tokens
        shape = x.shape
        tokens = 1 if not shape else x.numel() // width if shape[-1] == width else shape[0]
        if tokens < fewest or (tokens < fewest_with_grad and x.requires_grad and is_grad_enabled()):
            return None
        if (modules := self._modules(module, is_compiling)) is None:
            return None
        weights = {}
        for number, block in self.blocks:
            if (found := block.weights(modules)) is None:
                return None
            dtype = (down := found["down"]).dtype
            if x.dtype != dtype and (block.source == 0 or self.reads_dtype):
                return None
            if not (rules.dtype_gains(dtype) and (down.is_cpu if is_compiling else is_plain(down))):
                return None
            if tokens < fewest_with_grad and down.requires_grad and is_grad_enabled():
                return None
            if len(self.steps) == 1 and self.result == number:
                return block.compute_or_replay(x, found, modules)
            weights[number] = found
        return self._run_steps(x, modules, weights)

    def _modules(self, root: nn.Module, is_compiling: bool) -> dict[Path, Any] | None:
        """The module at each path, unless the call needs the original code."""
        if has_global_hooks() or (not is_compiling and is_checkpointed()):
            return None
        if (modules := self.guard(root)) is not None:
            for _, block in self.blocks:
                if block.dropouts and block.drops(modules):
                    return None
        return modules

    def _run_steps(self, x: Tensor, modules: dict[Path, Any], weights: dict[int, dict[str, Tensor]]) -> Tensor:
        values = {0: x}
        for number, step, spent in self.steps:
            if not isinstance(step, Block):
                values[number] = step.run(modules, values)
            else:
                values[number] = step.compute_or_replay(values[step.source], weights[number], modules)
            for value in spent:
                del values[value]
        return values[self.result]
