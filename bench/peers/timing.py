"""Times a peer's step by the same method as bench/timing.h."""

import statistics
import time

from backend import Step

ROUND_COUNT, ROUND_SECONDS = 7, 0.2


def measure_round(step: Step) -> float:
    """Returns the seconds per step over one round."""
    start, step_count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
        step()
        step_count += 1
    return elapsed / step_count


def measure_step_microseconds(step: Step) -> float:
    """Returns the median over the rounds that follow one warm-up round."""
    measure_round(step)
    return statistics.median(measure_round(step) for _ in range(ROUND_COUNT)) * 1e6
