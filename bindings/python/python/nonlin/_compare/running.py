"""Making a study's runs, in this thread or on an executor."""

import sys
import uuid
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from queue import SimpleQueue

from .._fit import with_table
from .._native import Study
from .outcome import RunFunction, make_run
from .results import ResultsFile

_Run = tuple[str, float, int]


@contextmanager
def _naming(run: _Run) -> Iterator[None]:
    """An exception keeps its type, and says which run it came from."""
    try:
        yield
    except Exception as error:
        note = "in the run with activation={!r}, learning_rate={}, seed={}".format(*run)
        if sys.version_info >= (3, 11):
            error.add_note(note)
        else:
            error.args += (note,)
        raise


def _pending(study: Study) -> list[_Run]:
    return [(with_table(name), rate, seed) for name, rate, seed in study.pending()]


def _saved(line: str, file: ResultsFile | None) -> str:
    if file is not None:
        file.append(line)
    return line


def run_here(study: Study, function: RunFunction, file: ResultsFile | None) -> None:
    while runs := _pending(study):
        for run in runs:
            with _naming(run):
                study.record(_saved(make_run(function, *run), file))


def _make_afresh(_token: str, function: RunFunction, run: _Run) -> str:
    """Dask answers a call that it has seen with the old result or exception. The token makes each call new."""
    return make_run(function, *run)


def run_on(executor: Executor, study: Study, function: RunFunction, file: ResultsFile | None) -> None:
    started: dict[Future[str], _Run] = {}
    unfinished: Counter[str] = Counter()
    arrivals: SimpleQueue[tuple[Future[str], str | BaseException]] = SimpleQueue()

    def arrive(future: Future[str]) -> None:
        # The executor calls this, so a run that ends after Ctrl-C is saved too.
        outcome: str | BaseException
        try:
            outcome = _saved(future.result(), file)
        except BaseException as error:
            outcome = error
        if file is not None:
            file.release()
        arrivals.put((future, outcome))

    def start_idle_arms() -> None:
        for run in [run for run in _pending(study) if not unfinished[run[0]]]:
            future = executor.submit(_make_afresh, uuid.uuid4().hex, function, run)
            if file is not None:
                file.hold()
            future.add_done_callback(arrive)
            started[future] = run
            unfinished[run[0]] += 1

    try:
        start_idle_arms()
        while started:
            future, line = arrivals.get()
            run = started.pop(future)
            with _naming(run):
                if isinstance(line, BaseException):
                    raise line
                study.record(line)
            unfinished[run[0]] -= 1
            if not unfinished[run[0]]:
                start_idle_arms()
    except BaseException as error:
        running = {future for future in started if not future.cancel()}
        # Runs under way are waited for, so that a second call does not repeat them. Ctrl-C does not wait.
        while running and isinstance(error, Exception):
            running.discard(arrivals.get()[0])
        raise
