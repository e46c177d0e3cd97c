"""Whether a module looks like something that nonlin replaces. This only decides if it gets a line in the report."""

import re

from torch import nn
from torch.nn.parameter import is_lazy
from torch.nn.utils.parametrize import ParametrizationList

from .activations import code_names, is_filed_as_activation, mentions_activation
from .install import Refusal, original_class
from .trace import is_linear

_ACTIVATION_NAME = re.compile(r"elu|silu|swish|mish|sigmoid|tanh|softplus|softsign", re.IGNORECASE)
_ACTIVATION_ROLE = re.compile(r"(^|_)(act|activation|nonlinearity)\d*($|_)|glu$")


def _is_named_as_activation(module: nn.Module) -> bool:
    return not module._modules and bool(_ACTIVATION_NAME.search(type(module).__name__))


def has_activation(module: nn.Module) -> bool:
    """Whether a child, or a name in its code, suggests an activation, known to nonlin or not."""
    if any(is_filed_as_activation(child) or _is_named_as_activation(child) for child in module.children()):
        return True
    # Attention may cap its scores or gate its output.
    if "attention" in type(module).__name__.lower():
        return False
    names = code_names(original_class(module).forward)
    return mentions_activation(module) or any(
        _ACTIVATION_NAME.search(it) or _ACTIVATION_ROLE.search(it) for it in names
    )


def may_be_activation(module: nn.Module) -> bool:
    """Whether it is a layer with no state, and not one of torch's or a dropout."""
    kind, has_state = original_class(module), module._modules or module._parameters or module._buffers
    return not (has_state or kind.__module__.startswith("torch.") or "drop" in kind.__name__.lower())


def is_first_half_of_block(module: nn.Module) -> bool:
    """As BERT's `intermediate` is."""
    return sum(map(is_linear, module.children())) == 1 and has_activation(module)


def refuse_stacked_weights(module: nn.Module) -> None:
    if hasattr(module, "kernel_size") or isinstance(module, nn.Bilinear | ParametrizationList):
        return
    shapes = [each.shape for each in module._parameters.values() if each is not None and not is_lazy(each)]
    # Some experts flatten their stack. An axis of 1 marks a token or a position embedding.
    is_expert = "expert" in original_class(module).__name__.lower()
    if any(len(shape) > 1 if is_expert else len(shape) == 3 and min(shape) > 1 for shape in shapes):
        raise Refusal("it has stacked weights; of stacked experts, nonlin knows only Mixtral, Qwen3-MoE and gpt-oss")
