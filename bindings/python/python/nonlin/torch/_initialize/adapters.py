"""Finding adapters: trainable branches that are added to a frozen layer's output.

Their weights belong with the frozen ones. PiSSA, for one, takes its branch's start out of the frozen weight.
"""

from collections.abc import Container

from torch import nn

from .._flow import BETWEEN, Flow, Kind, Node


def _is_frozen(node: Node) -> bool:
    return node.layer is not None and bool(node.inputs) and not node.layer.get_parameter("weight").requires_grad


def _since(fork: Node, end: Node) -> set[Node]:
    """The nodes on the paths from `fork` to `end`, less the fork."""
    earlier, pending = set(), [end]
    while pending:
        if (node := pending.pop()).number > fork.number and node not in earlier:
            earlier.add(node)
            pending += node.inputs
    reached = {fork}
    for node in sorted(earlier, key=lambda it: it.number):
        if not reached.isdisjoint(node.inputs):
            reached.add(node)
    return reached - {fork}


def adapter_layers(flow: Flow, zeros: Container[nn.Module | None]) -> list[nn.Module]:
    """The layers of each such branch, unless it ends in `zeros` and so adds nothing whatever its other weights."""
    # A frozen layer's output, alone or with adapters added, and that layer's node.
    bases = {node: node for node in flow if _is_frozen(node)}
    found: set[Node] = set()
    for total in flow:
        if total.kind is not Kind.SUM or len(total.inputs) != 2:
            continue
        for term, other in (total.inputs, total.inputs[::-1]):
            if (output := term.back_through(*BETWEEN)[0]) not in bases:
                continue
            base = bases[output]
            fork, _ = base.inputs[0].back_through(*BETWEEN)
            branch = _since(fork, other)
            # A branch that reads an earlier sum is the next block of a residual stream.
            if output is not base and output in branch:
                continue
            if branch := branch - _since(fork, term):
                bases[total] = base
                if other.back_through(*BETWEEN)[0].layer not in zeros:
                    found |= branch
    return [node.layer for node in flow if node in found and node.layer is not None]
