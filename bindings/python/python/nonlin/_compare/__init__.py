"""Comparing activations on the caller's own training function. The method is in Rust."""

from __future__ import annotations

import numbers
import os
from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import nullcontext
from typing import Any

from .. import _native
from .._report import BaseReport
from .outcome import RunFunction
from .results import results_file
from .running import run_here, run_on


class ComparisonReport(BaseReport):
    """What a study found. Printing it gives a table, and a notebook shows its page.

    `arms` (best first), `pairs`, `verdict`, `winner`, `coverage`, `warnings` and `reused_runs` are those fields of
    `to_dict()`.
    """

    _kind = "comparison"

    def _read(self, fields: dict[str, Any]) -> None:
        self._forms = _native.Comparison(self._json)
        self.arms: list[dict[str, Any]] = fields["arms"]
        self.pairs: list[dict[str, Any]] = fields["pairs"]
        self.verdict: str = fields["verdict"]
        self.winner: str | None = fields.get("winner")
        self.coverage: str = fields["coverage"]
        self.warnings: list[str] = fields["warnings"]
        self.reused_runs: int = fields.get("reused_runs", 0)


def _listed(name: str, items: Iterable[Any], kind: type, expected: str) -> list[Any]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise TypeError(f"`{name}` is {items!r}, expected a sequence of {expected}")
    listed = list(items)
    for item in listed:
        if isinstance(item, bool) or not isinstance(item, kind):
            raise TypeError(f"`{name}` holds {item!r}, expected {expected}")
    return listed


def compare(
    run: RunFunction,
    activations: Iterable[str],
    *,
    seeds: int | Iterable[int],
    learning_rates: Iterable[float],
    executor: Executor | None = None,
    results: str | os.PathLike[str] | None = None,
    resume: bool = False,
    label: str | None = None,
    tuning_seeds: Iterable[int] | None = None,
) -> ComparisonReport:
    """Finds each activation's best learning rate, and then compares the activations seed by seed.

    `run(activation, learning_rate, seed)` trains a model. It returns the held-out loss, or a mapping with "loss" and
    any of "parameters", "hidden", "flops", "seconds", "latency" and "curve". NaN or infinity means that it diverged.

    `seeds` is a count or a sequence. Rates are chosen on `tuning_seeds`: by default, the two least that are not scored.
    An `executor` makes the runs in parallel, and is left open.

    The file `results` takes each outcome as it arrives. If it exists, `resume=True` reuses its runs, on the caller's
    word that `run` still trains the same way. `label` names the study in that file, and if given it must match.
    """
    if not callable(run):
        raise TypeError(f"`run` is {run!r}, expected a function of (activation, learning_rate, seed)")
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(f"`executor` is {executor!r}, expected a concurrent.futures.Executor: in Dask, get_executor()")
    if not isinstance(resume, bool):
        raise TypeError(f"`resume` is {resume!r}, expected True or False")
    if resume and results is None:
        raise ValueError("resume=True needs `results`, the file to resume from")
    if not isinstance(label, str | None):
        raise TypeError(f"`label` is {label!r}, expected a string")
    if not isinstance(seeds, Iterable | numbers.Integral):
        raise TypeError(f"`seeds` is {seeds!r}, expected a count or a sequence of integers")
    if not isinstance(tuning_seeds, Iterable | None):
        raise TypeError(f"`tuning_seeds` is {tuning_seeds!r}, expected a sequence of integers")
    study = _native.Study(
        _listed("activations", activations, str, "names"),
        seeds if isinstance(seeds, Iterable) else range(seeds),
        _listed("learning_rates", learning_rates, numbers.Real, "numbers"),
        tuning_seeds,
    )
    with nullcontext() if results is None else results_file(results, study, label, resume) as file:
        study.show_progress()
        try:
            if executor is None:
                run_here(study, run, file)
            else:
                run_on(executor, study, run, file)
        finally:
            study.hide_progress()
    return ComparisonReport(study.report())
