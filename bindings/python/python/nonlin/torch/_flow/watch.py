"""Recording each operation of a forward pass as a node."""

import weakref
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from torch import Tensor, nn
from torch._C import DisableTorchFunction
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from .._graph import Trial
from .curves import Expression, identify
from .graph import Flow, Kind, Node
from .layers import is_layer, layer_call, product_axis, weight_owners
from .operations import COMPARISONS, ELEMENTWISE, KINDS, moved_axis, named_nonlinearity
from .running import call_layer_by_layer

# More operations than any written-out activation has. It bounds the cost of an expression.
_LONGEST_EXPRESSION = 24
_CONSTANTS = (int, float, str, type(None))

Observer = Callable[[Node, Tensor], None]


@lru_cache(maxsize=4096)
def operation_name(function: Any) -> str:
    """The same for a function, its method, its operator and its in-place form."""
    name: str = getattr(function, "__name__", "")
    if name == "__get__":
        name = function.__self__.__name__
    return {"__radd__": "add", "__iadd__": "add", "__rmul__": "mul", "__imul__": "mul"}.get(name, name.strip("_"))


def tensors_in(values: Sequence[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(value)
    return found


class Watcher(TorchFunctionMode):
    def __init__(self, model: nn.Module, observe: Observer) -> None:
        super().__init__()
        self.nodes: Flow = []
        self._observe, self._owners = observe, weight_owners(model)
        self._made: dict[int, tuple[weakref.ref[Tensor], Node]] = {}
        # Element-wise results that later calls start from anew, and do not extend.
        self._closed: set[Node] = set()
        self._open_normalisations: list[tuple[int, Node | None]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if outputs := tensors_in(args[:1] if func is Tensor.__setitem__ else (result,)):
            self._record(func, args, kwargs, outputs)
        return result

    def _node(self, tensor: Tensor) -> Node | None:
        reference, node = self._made.get(id(tensor), (None, None))
        return node if reference is not None and reference() is tensor else None

    def _add(self, y: Tensor, kind: Kind, inputs: Sequence[Node], axis: int | None, **details: Any) -> None:
        depth = max((node.depth for node in inputs), default=0) + (kind is Kind.LAYER)
        shape = () if y.is_nested else tuple(y.shape)
        node = Node(len(self.nodes), kind, tuple(inputs), shape, axis, depth, **details)
        self.nodes.append(node)
        self._made[id(y)] = weakref.ref(y), node
        self._observe(node, y)

    def _record(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], outputs: list[Tensor]) -> None:
        name, y = operation_name(func), outputs[0]
        tensors = tensors_in((*args, *kwargs.values()))
        kind = KINDS.get(name, Kind.OTHER)
        if kind in (Kind.MOVE, Kind.NORMALISATION, Kind.DROPOUT):
            # The other tensors only lend a type, a shape or an index, or are parameters.
            tensors = tensors[1:2] if name == "copy" else tensors[:1]
        sources = [(tensor, node) for tensor in tensors if (node := self._node(tensor)) is not None]
        inputs = [node for _, node in sources]
        call = layer_call(name, args, kwargs)
        if call is not None and self._node(call.weight) is None:
            self._add(y, Kind.LAYER, inputs, call.axis, layer=self._owners.get(id(call.weight)))
        elif kind is Kind.INPUT:
            self._add(y, kind, inputs, -1)
        elif not inputs:
            return
        elif len(sources) == 1 and (axis := product_axis(name, args, sources[0][0])):
            self._add(y, Kind.LAYER, inputs, axis)
        elif (named := named_nonlinearity(name, args)) is not None:
            self._add(y, named[0], inputs, inputs[0].axis, activation=named[1])
        elif name not in ELEMENTWISE or not self._extend_expression(func, args, kwargs, inputs, y):
            if kind in (Kind.SUM, Kind.PRODUCT) and len(inputs) == 1:
                kind = Kind.AFFINE
            x, source = max(sources, key=lambda pair: pair[1].depth)
            for y in outputs:
                self._add(y, kind, inputs, None if kind is Kind.OTHER else moved_axis(name, x, source.axis, y))

    def _extend_expression(
        self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], inputs: list[Node], y: Tensor
    ) -> bool:
        """Record the call as an element-wise function of one earlier tensor, if it is one."""
        if "input" in kwargs:
            args, kwargs = (kwargs["input"], *args), {key: it for key, it in kwargs.items() if key != "input"}
        if sum(not isinstance(arg, _CONSTANTS) for arg in (*args, *kwargs.values())) != len(inputs):
            return False
        parts = [node.expression if node.expression and node not in self._closed else Expression() for node in inputs]
        roots = {node.inputs[0] if part.size else node for node, part in zip(inputs, parts, strict=True)}
        size = 1 + sum(part.size for part in parts)
        if len(roots) > 1 or size > _LONGEST_EXPRESSION:
            roots, parts, size = set(inputs), [Expression()] * len(inputs), 1
        if len(roots) > 1 or tensors_in(tuple(kwargs.values())):
            return False
        # A comparison may be a step on the way to `where`.
        is_test = operation_name(func) in COMPARISONS and args[0].is_floating_point()
        if not (y.is_floating_point() or is_test):
            return False
        remaining = iter(parts)
        arguments = tuple(next(remaining) if isinstance(arg, Tensor) else arg for arg in args)
        expression = Expression(func, arguments, tuple(kwargs.items()), size)
        self._add(y, Kind.OTHER if is_test else Kind.ACTIVATION, tuple(roots), inputs[0].axis, expression=expression)
        return True

    def start(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        with DisableTorchFunction():
            for leaf in tree_leaves((args, kwargs)):
                if isinstance(leaf, Tensor) and self._node(leaf) is None:
                    self._add(leaf, Kind.INPUT, (), None)

    def open_normalisation(self, module: nn.Module, args: Any) -> None:
        self._open_normalisations.append((len(self.nodes), next(map(self._node, tensors_in(args)), None)))

    def close_normalisation(self, module: nn.Module, args: Any, y: Any) -> None:
        first, source = self._open_normalisations.pop()
        if source is not None and isinstance(y, Tensor):
            del self.nodes[first:]
            with DisableTorchFunction():
                self._add(y, Kind.NORMALISATION, (source,), source.axis, normaliser=module)


def is_normaliser(module: nn.Module) -> bool:
    """Such a module makes one node, though Hugging Face's RMSNorms take six operations."""
    return "norm" in type(module).__name__.lower() and not module._modules and not is_layer(module)


def finished(nodes: Flow) -> Flow:
    """Link each node to its users, drop the steps inside written-out activations, and name the activations."""
    for node in nodes:
        for source in dict.fromkeys(node.inputs):
            source.users.append(node)
    flow = []
    for node in nodes:
        if node.expression is not None:
            siblings = node.inputs[0].users
            if not node.users and any(_is_step_of(node, other) for other in siblings):
                siblings.remove(node)
                continue
            if node.kind is Kind.ACTIVATION:
                node.activation = identify(node.expression)
                node.kind = Kind.AFFINE if node.activation is None else Kind.ACTIVATION
        flow.append(node)
    return flow


def _is_step_of(node: Node, other: Node) -> bool:
    return other.expression is not None and any(arg is node.expression for arg in other.expression.args)


def watch(model: nn.Module, batch: Any, observe: Observer) -> Flow:
    """Run `model` once. `observe` sees each node's tensor when it is made, before anything can overwrite it."""
    watcher = Watcher(model, observe)

    def run(*args: Any, **kwargs: Any) -> None:
        model.register_forward_pre_hook(watcher.start, with_kwargs=True, prepend=True)
        for module in filter(is_normaliser, model.modules()):
            module.register_forward_pre_hook(watcher.open_normalisation)
            module.register_forward_hook(watcher.close_normalisation, prepend=True)
        call_layer_by_layer(model, watcher, *args, **kwargs)

    Trial(model, batch).run(run)
    return finished(watcher.nodes)
