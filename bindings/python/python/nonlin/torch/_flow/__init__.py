"""Watching one forward pass of an unmodified model, and working out how the data flowed."""

from .curves import UNKNOWN, Nonlinearity
from .graph import BETWEEN, Flow, Kind, Node
from .layers import is_layer, layer_call, weight_owners
from .residuals import Residual, find_residuals
from .running import (
    call_layer_by_layer,
    check_materialised,
    is_offloaded,
    outside_inference_mode,
    record_gradients,
    tensors_of,
)
from .watch import operation_name, watch

__all__ = ["BETWEEN", "UNKNOWN", "Flow", "Kind", "Node", "Nonlinearity", "Residual"]
__all__ += ["find_residuals", "is_layer", "layer_call", "operation_name", "watch", "weight_owners"]
__all__ += ["call_layer_by_layer", "check_materialised", "is_offloaded", "outside_inference_mode", "record_gradients"]
__all__ += ["tensors_of"]
