"""`patch` and `unpatch`: nonlin's blocks and activations in an existing model."""

from typing import Any

from torch import nn

from . import activations, blocks, experts, rules, xielu
from .install import Refusal, Replacement, check_installable, install, uninstall
from .report import PatchReport, measure, run_example

__all__ = ["PatchReport", "patch", "unpatch"]

# Each gives a module's replacement, gives None for a module of another kind, or raises `Refusal`.
_KINDS = (experts.replacement, xielu.replacement, activations.replacement, blocks.replacement)


def _replacement(module: nn.Module) -> Replacement | None:
    for kind in _KINDS:
        if (found := kind(module)) is not None:
            if kind is not blocks.replacement:
                rules.check_vectorised()
            check_installable(module, found.method)
            return found
    return None


def _children_first(module: nn.Module, done: set[nn.Module]) -> list[nn.Module]:
    done.add(module)
    below = [each for child in module.children() if child not in done for each in _children_first(child, done)]
    return [*below, module]


def _check_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, expected a torch.nn.Module")


def patch(model: nn.Module, example: Any = None) -> PatchReport:
    """Run `model`'s feed-forward blocks and activations through nonlin, where that is equal and faster.

    The model is changed in place. `example` is its input: a tensor, a tuple of arguments or a dict of keyword
    arguments. Given one, the report has the time and the output difference before and after.
    """
    _check_model(model)
    if example is not None:
        # A bad example fails here, before anything is changed.
        run_example(model, example)
    unpatch(model)
    names = {module: name for name, module in model.named_modules()}
    replaced, skipped = {}, {}
    # A block's guards hold the classes of its children, so those are patched first.
    for module in _children_first(model, set()):
        try:
            found = _replacement(module)
        except Refusal as refusal:
            skipped[names[module]] = str(refusal)
            continue
        if found is not None:
            install(module, found)
            replaced[names[module]] = found.describe(module)
    return PatchReport(replaced, skipped, None if example is None else measure(model, example))


def unpatch(model: nn.Module) -> None:
    """Give `model` its original code back."""
    _check_model(model)
    for module in model.modules():
        uninstall(module)
