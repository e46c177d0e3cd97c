"""Gathering statistics while a model runs, and turning them into a report."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch.distributed as dist
from torch import nn
from torch.jit import ScriptModule
from torch.nn.parallel import DataParallel, DistributedDataParallel

from nonlin._diagnosis_report import Report

from .._graph import eager
from .._patch import _check_model
from .._patch.install import original_code
from .calls import Recorder
from .gathered import Gathered
from .summary import Summary, judge, summarise


class Collector:
    """The statistics and facts of every pass that `model` makes while it is watched."""

    def __init__(self, model: nn.Module) -> None:
        _check_model(model)
        if isinstance(model, ScriptModule):
            raise TypeError("model is TorchScript, which cannot be watched; expected the module that it was made from")
        # The wrappers for parallel training and for compiling have one child, which is the model.
        while isinstance(model, DistributedDataParallel | DataParallel) or [*model._modules] == ["_orig_mod"]:
            model = next(model.children())
        self.model, self.gathered = model, Gathered(model)

    @contextmanager
    def watching(self) -> Iterator[Recorder]:
        """The caller's forward and backward passes within this are observed, and do what they always do."""
        recorder = Recorder(self.model, self.gathered)
        with original_code(self.model), eager(), recorder.hooks:
            recorder.attach()
            with recorder:
                yield recorder

    def report(self, *, merge_ranks: bool = False) -> Report:
        """Of all the passes so far, with the weights as they are now. To merge, every rank must call this."""
        return report_on(summarise(self.gathered), merge_ranks)


def report_on(own: Summary, merge_ranks: bool) -> Report:
    summaries = [own]
    if merge_ranks and dist.is_available() and dist.is_initialized():
        summaries *= dist.get_world_size()
        dist.all_gather_object(summaries, own)
    if not any(summary.passes for summary in summaries):
        raise ValueError("the model made no forward pass, expected at least one batch")
    return Report(judge(summaries))
