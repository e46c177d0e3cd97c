"""Watching a training loop now and then, to show when units die."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from torch import nn

from nonlin._diagnosis_report import Report
from nonlin._text import printable

from .collector import Collector

_UNWATCHED = nullcontext()
# A unit may well be off for one batch.
_SILENT_SAMPLES = 2
_MOST_ROWS = 20


class Monitor:
    """Diagnoses one training step in `every`, starting with the first. Training is not changed.

    >>> monitor = Monitor(model)
    >>> for x, y in loader:
    ...     with monitor.step():
    ...         loss(model(x), y).backward()
    ...     optimiser.step()

    The first time that a fault of some kind shows at a site, it warns, unless `warn` is false. With `merge_ranks`,
    every rank must have a monitor and make the same steps.
    """

    def __init__(self, model: nn.Module, every: int = 500, *, warn: bool = True, merge_ranks: bool = False) -> None:
        if not isinstance(every, int) or every < 1:
            raise ValueError(f"every is {every!r}, expected a whole number of steps from 1 up")
        self._model = Collector(model).model
        self.every, self._warn, self._merge_ranks = every, warn, merge_ranks
        self.steps = 0
        self.report: Report | None = None
        self.history: list[dict[str, Any]] = []
        # By site: the units that have ever been active, and for each that has stopped, the first sample without it.
        self._lived: dict[str, set[int]] = {}
        self._silent: dict[str, dict[int, int]] = {}
        self._reported: set[tuple[str, str]] = set()

    def step(self) -> AbstractContextManager[None]:
        """Put one step's forward and backward passes within this."""
        self.steps += 1
        return _UNWATCHED if (self.steps - 1) % self.every else self._sample(self.steps - 1)

    @contextmanager
    def _sample(self, step: int) -> Iterator[None]:
        collector = Collector(self._model)
        with collector.watching():
            yield
        if collector.gathered.passes or self._merge_ranks:
            self._note(step, collector.report(merge_ranks=self._merge_ranks))

    def _note(self, step: int, report: Report) -> None:
        self.report = report
        sites = [site for site in report.sites if site["samples"]]
        for site in sites:
            name, off = site["name"], set(site["never_active"])
            lived, since = self._lived.setdefault(name, set()), self._silent.get(name, {})
            self._silent[name] = {unit: since.get(unit, len(self.history)) for unit in off & lived}
            lived.update(set(range(site["units"])) - off)
        faults = [finding for finding in report.findings if finding["severity"] != "info"]
        # Weights that have been trained are not the initial ones.
        faults = [finding for finding in faults if not (step and finding["kind"] == "init_mismatch")]
        counts = {site["name"]: {key: len(site[key]) for key in ("never_active", "dead")} for site in sites}
        self.history.append({"step": step, "sites": counts, "findings": faults})
        for name, died in self.deaths.items():
            counts.get(name, {})["died"] = len(died)
        for finding in faults:
            places = {(finding["kind"], site) for site in finding["sites"]}
            if self._warn and not places <= self._reported:
                text = f"step {step}, {finding['site']}: {finding['message']} {finding['fix']}"
                warnings.warn(printable(text), RuntimeWarning, stacklevel=4)
            self._reported |= places

    @property
    def deaths(self) -> dict[str, dict[int, int]]:
        """By site, the units that were once active and have been off for the last two samples or more.

        Each has the step of the first sample in which it was off.
        """
        latest = len(self.history) - _SILENT_SAMPLES
        return {
            name: {unit: self.history[since]["step"] for unit, since in sorted(units.items()) if since <= latest}
            for name, units in self._silent.items()
        }

    def __repr__(self) -> str:
        lines = [f"{'step':>10}  {'never active':>12}  {'died':>8}  faults"]
        stride = len(self.history) // _MOST_ROWS + 1
        for sample in self.history[::-stride][::-1]:
            off, died = (sum(site[key] for site in sample["sites"].values()) for key in ("never_active", "died"))
            kinds = ", ".join(dict.fromkeys(finding["kind"] for finding in sample["findings"]))
            lines.append(f"{sample['step']:>10,}  {off:>12,}  {died:>8,}  {kinds}".rstrip())
        return "\n".join(lines)
