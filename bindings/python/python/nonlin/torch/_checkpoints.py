"""Telling whether a call will be repeated by activation checkpointing, or is such a repeat.

The two passes must save the same tensors and give the same bits. But a hook, a mode or `unpatch` may come between
them, and the second pass cannot ask what the first chose. So both run the original code.
"""

from torch import is_inference_mode_enabled
from torch._C import _current_graph_task_id, _is_fwd_grad_enabled
from torch._C._autograd import _top_saved_tensors_default_hooks


def is_checkpointed() -> bool:
    # Without reentry, both passes run under saved-tensor hooks. Other such hooks, as for offloading, repeat nothing.
    if (hooks := _top_saved_tensors_default_hooks(False)) is not None and _are_of_checkpoint(hooks[0]):
        return True
    # With it, the first pass is inside an `autograd.Function`, which turns forward mode off as inference mode does.
    if not (_is_fwd_grad_enabled() or is_inference_mode_enabled()):
        return True
    return hooks is None and _current_graph_task_id() != -1


def _are_of_checkpoint(pack: object) -> bool:
    """torch's hooks, DeepSpeed's and others are all named for it."""
    return any("checkpoint" in str(getattr(pack, name, "")).lower() for name in ("__module__", "__qualname__"))
