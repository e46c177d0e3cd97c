"""Catching each activation call while the model runs."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import DisableTorchFunction

from .._flow import Kind, Node, operation_name, tensors_of
from .._flow.operations import ELEMENTWISE, KINDS, NAMED
from .._flow.watch import Watcher, is_normaliser, tensors_in
from .._graph import unguarded
from .._patch.trace import _ACTIVATIONS
from .curves import Place
from .evidence import Witness
from .facts import learn_facts
from .gathered import Gathered, interleave
from .masks import mask_within
from .runs import Call, Runs
from .sites import Visits
from .tensors import Held, is_finite, is_readable

_TAKE_PRE_ACTIVATIONS = ELEMENTWISE | NAMED
_IN_PLACE_OPERATORS = {f"__{name}__" for name in ("iadd", "isub", "imul", "itruediv", "idiv", "ipow", "setitem")}
# These write to none of their arguments, unless `_overwritten` names one.
_READ_ONLY = {*ELEMENTWISE, *KINDS, "linear", "addmm", "conv2d", "matmul", "scaled_dot_product_attention"}
_READ_ONLY -= {"embedding", "batch_norm", "instance_norm"}
_OUTSIDE = Place("loss", None, None)


def _overwritten(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor | None:
    name = getattr(func, "__name__", "")
    is_in_place = name in _IN_PLACE_OPERATORS or (name[-1:] == "_" and name[-2:] != "__") or kwargs.get("inplace")
    target = (args[0] if args else kwargs.get("input")) if is_in_place else kwargs.get("out")
    return target if isinstance(target, Tensor) else None


def _is_recomputing() -> bool:
    """A checkpoint runs modules again during the backward pass."""
    return torch._C._current_graph_task_id() != -1


class _Hook:
    """A training step may copy or save the model, hooks and all. The copy's do nothing."""

    def __init__(self, function: Callable[..., None] | None = None) -> None:
        self._function = function

    def __call__(self, *args: Any) -> None:
        if self._function is not None:
            self._function(*args)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Hook, ()


class Recorder(Watcher):
    """A pass lasts from a call of the model to the next, so that it takes in the loss."""

    def __init__(self, model: nn.Module, gathered: Gathered) -> None:
        super().__init__(model, lambda *_: None)
        self._gathered, self.hooks, self._places = gathered, ExitStack(), list[Place]()
        self._is_entered = self.has_gradient_hooks = False
        # For a model that is not itself given the mask.
        self.batch_mask: Tensor | None = None
        self.runs = Runs(Visits(gathered), self._closed)
        self._witness = Witness(self.runs.visits, self._node)

    def _end_pass(self) -> None:
        visits = self.runs.visits
        keys = [visit.site.key for visit in sorted(visits.all, key=lambda visit: visit.output.number)]
        if (route := hash((len(self.nodes), *keys))) not in self._gathered.routes:
            self._gathered.routes.add(route)
            interleave(self._gathered.order, keys)
            learn_facts(self.nodes, visits, self._witness)
        for record in (self.nodes, self._made, self._closed):
            record.clear()
        self.runs.visits = Visits(self._gathered)
        self._witness = Witness(self.runs.visits, self._node)

    def attach(self) -> None:
        """Hooks each module, until `hooks` is closed."""
        enter, leave = _Hook(self._enter), _Hook(self._leave)
        for module in self._gathered.names:
            if isinstance(module, torch.jit.ScriptModule):
                self._witness.note_scripted(module)
                continue
            self.hooks.push(module.register_forward_pre_hook(enter, with_kwargs=True))
            self.hooks.push(module.register_forward_hook(leave, always_call=True))

    def __enter__(self) -> "Recorder":
        self._is_entered = True
        return super().__enter__()  # type: ignore[no-untyped-call, no-any-return]

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        super().__exit__(kind, error, traceback)  # type: ignore[no-untyped-call]
        self._is_entered = False
        if kind is None:
            with DisableTorchFunction():
                self._end_pass()
        self.runs.release()

    def _enter(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        if not self._is_entered or _is_recomputing() or module not in self._gathered.names:
            return
        with DisableTorchFunction():
            if not self._places:
                self._end_pass()
                self._gathered.passes += 1
                self.start(module, args, kwargs)
            self._gathered.called.add(module)
            mask = mask_within(module, args, kwargs, self._places[-1].mask if self._places else self.batch_mask)
            self._places.append(Place(self._gathered.names[module], module, mask))
            if is_normaliser(module):
                self.runs.settle_all(map(self._node, tensors_in(args)))
                self.open_normalisation(module, args)

    def _leave(self, module: nn.Module, args: Any, output: Any) -> None:
        if _is_recomputing() or not self._places or self._places[-1].module is not module:
            return
        self._places.pop()
        with DisableTorchFunction():
            if is_normaliser(module):
                self._leave_normaliser(module, args, output)
            if not self._places:
                self.runs.settle_all(map(self._node, tensors_of(output)))
                self.runs.settle_rest(self.nodes)

    def _leave_normaliser(self, module: nn.Module, args: Any, y: Any) -> None:
        first, _ = self._open_normalisations[-1]
        if not isinstance(y, Tensor) or self.runs.has_activation_since(first, self._node(y)):
            # Its steps stay apart.
            self._open_normalisations.pop()
            return
        self.runs.release(first)
        self.close_normalisation(module, args, y)
        self._witness.check_finite(self._gathered.name(module), next(iter(tensors_in(args)), None), y)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, operation_name(func)
        if _is_recomputing():
            return func(*args, **kwargs)
        target = _overwritten(func, args, kwargs)
        if target is None and name in _READ_ONLY:
            return unguarded(self._call, name, None, func, types, args, kwargs)
        return self._call(name, target, func, types, args, kwargs)

    def _call(self, name: str, target: Tensor | None, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        self.has_gradient_hooks |= name == "register_hook"
        if self._places and name in _ACTIVATIONS and args and self._is_stray(args[0]):
            self._add(args[0], Kind.INPUT, (), None)
        operands = {node: x for x in tensors_in((*args, *kwargs.values())) if (node := self._node(x)) is not None}
        held = self._hold(name, operands, target) if self._places else {}
        count = len(self.nodes)
        result = super().__torch_function__(func, types, args, kwargs)
        if len(self.nodes) > count:
            node, y = self.nodes[count], tensors_in((result, args))[0]
            if self._places:
                self.runs.follow(Call(name, func, args, kwargs, [*operands], held, self._places[-1]), node, y)
            place = self._places[-1] if self._places else _OUTSIDE
            self._witness.see(name, node, kwargs, y, next(iter(operands.values()), None), place)
        return result

    def note_non_finite_loss(self, output: Any) -> None:
        """Outputs that are not finite are the fault of a layer or a site, which is named instead."""
        if self._gathered.first_non_finite is None and all(map(is_finite, tensors_of(output))):
            self._gathered.first_non_finite = "the loss"

    def _is_stray(self, x: Any) -> bool:
        """Whether it looks like a batch that came out of code which cannot be watched."""
        return type(x) is Tensor and self._node(x) is None and x.dim() > 1

    def _hold(self, name: str, operands: dict[Node, Tensor], target: Tensor | None) -> dict[Node, Held]:
        """Before a call: keep what may turn out to be a pre-activation or a gate's value."""
        held = {}
        # A sum of two unrelated tensors starts no activation, and copying its target would be costly.
        is_plain_sum = name == "add" and sum(node.expression is None for node in operands) > 1
        if name in _TAKE_PRE_ACTIVATIONS and not is_plain_sum:
            held = {node: Held(x, node, self.hooks, x is target) for node, x in operands.items() if is_readable(x)}
        if target is not None and is_readable(target):
            for each in (*held.values(), *self.runs.held()):
                each.keep_from(target)
        return held
