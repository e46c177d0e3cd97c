"""Timing calls in turns, so that a change in the machine's speed falls on all of them."""

from collections.abc import Callable, Sequence
from time import perf_counter_ns

Action = Callable[[], object]


def take_turns(calls: Sequence[tuple[Action, Action]], rounds: int, turn_ns: int) -> list[list[int]]:
    """Every time, in ns, of each pair's second action. The first precedes each call, off the clock."""
    times: list[list[int]] = [[] for _ in calls]
    for _ in range(rounds):
        for (prepare, run), samples in zip(calls, times, strict=True):
            end = perf_counter_ns() + turn_ns
            stop = 0
            while stop < end:
                prepare()
                start = perf_counter_ns()
                run()
                stop = perf_counter_ns()
                samples.append(stop - start)
    return times
