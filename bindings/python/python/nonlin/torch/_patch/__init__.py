"""`patch` and `unpatch`: nonlin's blocks and activations in an existing model."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from torch import nn

from .._graph import Trial
from . import activations, blocks, experts, idle, resemblance, rules, xielu
from .example import check_example, measure
from .install import Patches, Refusal, Replacement, install, replacement_of, uninstall
from .report import PatchReport

__all__ = ["PatchReport", "patch", "unpatch"]

# Each gives a module's replacement, gives None for a module of another kind, or raises `Refusal`.
_KINDS: tuple[Callable[[nn.Module], Replacement | None], ...] = (
    experts.replacement,
    xielu.replacement,
    blocks.replacement,
    resemblance.refuse_stacked_weights,
    activations.replacement,
)


def _replacement(module: nn.Module, why_no_activations: str | None) -> Replacement | None:
    for kind in _KINDS:
        if (found := kind(module)) is not None:
            if kind is activations.replacement and why_no_activations:
                raise Refusal(why_no_activations)
            if kind is not blocks.replacement:
                rules.check_vectorised()
            if found.guard(module) is None:
                raise Refusal("something that it reads is different at each look, or hides one of its layers")
            return found
    return None


def _children_first(module: nn.Module, done: set[nn.Module]) -> list[nn.Module]:
    done.add(module)
    below = [each for child in module.children() if child not in done for each in _children_first(child, done)]
    return [*below, module]


def _check_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, expected a torch.nn.Module")


def _inside_others(model: nn.Module) -> set[nn.Module]:
    """The modules whose work a replacement does, wherever the model holds them."""
    places = Counter(child for module in model.modules() for child in module._modules.values())
    taken = Counter(
        module.get_submodule(".".join(path))
        for module in model.modules()
        if (found := replacement_of(module)) is not None
        for path in found.inside
    )
    return {module for module, count in taken.items() if count >= places[module]}


def _install_all(model: nn.Module) -> tuple[dict[str, str], dict[str, str]]:
    """What is replaced, and what is left alone."""
    names = {module: name for name, module in model.named_modules()}
    fused_by_torch = {module for module in names if idle.torch_fuses(module)}
    # Each module in such a layer, with that layer.
    in_fused = {child: layer for layer in fused_by_torch for child in layer.modules()}
    checkpointed = idle.checkpointed(model)
    why_no_activations = idle.why_no_activations(model)
    replaced: dict[nn.Module, str] = {}
    skipped: dict[nn.Module, str] = {}
    # A block's guards hold the classes of its children, so those are patched first.
    for module in _children_first(model, set()):
        layer = in_fused.get(module)
        if layer is not None and layer is not module and (not layer.training or module in checkpointed):
            continue
        try:
            if (found := _replacement(module, why_no_activations)) is not None:
                if layer is module:
                    idle.check_gains_in_training(module, found, module in checkpointed)
                install(module, found)
                replaced[module] = found.describe(module)
                if layer is not None:
                    replaced[module] += " (idle in evaluation, where torch's own fused layer runs)"
                if module in checkpointed:
                    replaced[module] += " (idle in training steps, which are checkpointed)"
        except Refusal as refusal:
            skipped[module] = str(refusal)
    # A block's activation is patched too, for the calls that the block leaves to its own code. It is no second entry.
    inside = _inside_others(model)
    return (
        {names[module]: text for module, text in replaced.items() if module not in inside},
        {names[module]: text for module, text in skipped.items() if module not in inside},
    )


def patch(model: nn.Module, example: Any = None) -> PatchReport:
    """Run `model`'s feed-forward blocks and activations through nonlin, where that is equal and faster.

    The model is changed in place, or not at all if this raises. `example` is its input: a tensor, a tuple of
    arguments or a dict of keyword arguments. Given one, the report has the time and the output difference before and
    after, and the modules that were idle on it.
    """
    _check_model(model)
    trial = None if example is None else Trial(model, example)
    if trial is not None:
        check_example(model, trial)
    earlier = Patches(model.modules())
    try:
        unpatch(model)
        replaced, skipped = _install_all(model)
        return PatchReport(replaced, skipped, None if trial is None else measure(model, trial, list(replaced)))
    except BaseException:
        earlier.restore()
        raise


def unpatch(model: nn.Module) -> None:
    """Give `model` its original code back."""
    _check_model(model)
    for module in model.modules():
        uninstall(module)
