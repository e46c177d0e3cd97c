"""`diagnose`: what every activation in an unmodified model does on real batches, and what is wrong with that."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from nonlin._diagnosis_report import Report

from .._flow import check_materialised, is_offloaded, outside_inference_mode, record_gradients
from .._graph import RunBatch, Trial
from .._patch.install import original_code
from .calls import Recorder
from .collector import Collector, report_on
from .monitor import Monitor
from .probe import probe
from .progress import with_progress
from .summary import Summary, summarise

__all__ = ["Monitor", "diagnose"]


def _check_not_one_batch(batches: Any) -> None:
    if isinstance(batches, tuple | list) and len(batches) == 2 and all(isinstance(it, Tensor) for it in batches):
        x, y = batches
        if x.shape[:1] == y.shape[:1] and (x.dim(), x.is_floating_point()) != (y.dim(), y.is_floating_point()):
            raise ValueError("batches looks like one batch's inputs and labels, expected batches such as [(x, y)]")


def diagnose(
    model: nn.Module,
    batches: Iterable[Any],
    *,
    loss: Callable[[Any, Any], Tensor] | None = None,
    merge_ranks: bool = True,
) -> Report:
    """Run `model` forward and backward on each batch, in the mode that it is in, and report on its activations.

    A batch is a tensor, a tuple or a dict. `loss(output, batch)` gives the number to differentiate; without it the
    output gets a random gradient. The model and the batches are left as they were found. Under `torch.distributed`
    every rank must make this call, and each gets the report of all their batches, unless `merge_ranks` is false.
    """
    collector = Collector(model)
    if is_offloaded(model):
        collector.gathered.note("the weights of offloaded layers: they are in memory only while their layer runs")
    else:
        check_materialised(model)
    if loss is not None and not callable(loss):
        raise TypeError(f"loss is a {type(loss).__name__}, expected a function of the output and the batch")
    _check_not_one_batch(batches)
    generator = torch.Generator().manual_seed(0)
    # A loop over one of these would give rows or keys.
    batches = [batches] if isinstance(batches, Tensor | Mapping) else batches

    def run(run_batch: RunBatch) -> Summary:
        with original_code(collector.model), closing(with_progress(batches)) as each:
            record_gradients(collector.model)
            recorder = Recorder(collector.model, collector.gathered)
            recorder.attach()
            for batch in each:
                run_batch(partial(probe, collector, recorder, loss, generator), batch)
        # The weights are judged as they were used: a layer may have set its own from the first batch.
        return summarise(collector.gathered)

    with outside_inference_mode():
        summary = Trial((collector.model, loss)).run_batches(run)
    return report_on(summary, merge_ranks)
