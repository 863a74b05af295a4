"""Interleaved timing, and peak memory."""

import threading
import time
import tracemalloc
from contextlib import suppress
from statistics import median

import psutil

MEGABYTE = 2**20


def time_call(function):
    """Return the seconds that `function()` takes."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def make_timer(function):
    """Wrap a function that does not time itself, for `run_rounds`."""
    return lambda round_index: time_call(function)


def run_rounds(n_rounds, **timers):
    """Return each timer's seconds by round. The timers alternate, after one warm-up round."""
    times = {name: [] for name in timers}
    for round_index in range(n_rounds + 1):
        for name, timer in timers.items():
            times[name].append(timer(round_index))
    return {name: seconds[1:] for name, seconds in times.items()}


def format_timing(workload, times, note=""):
    """Return a row of results for a workload that has no rival."""
    return {"workload": workload, "ours (s)": f"{median(times):.3g}", "note": note}


def format_comparison(workload, times, rival, rival_times, target=None, note=""):
    """Return a row of results. `speed` is the median ratio of the rival's time to ours."""
    speed = median(theirs / ours for ours, theirs in zip(times, rival_times, strict=True))
    row = format_timing(workload, times, note)
    row |= {"rival": rival, "rival (s)": f"{median(rival_times):.3g}", "speed": f"{speed:.2f}"}
    if target is not None:
        row |= {"target": f"{target:.2f}", "met": "yes" if speed >= target else "NO"}
    return row


def measure_allocated_megabytes(function):
    """Return the peak memory that `function()` allocates in this process."""
    tracemalloc.start()
    function()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / MEGABYTE


def measure_child_megabytes(function):
    """Return the result of `function()`, and the peak resident memory of all child processes."""
    finished, samples = threading.Event(), [0]

    def sample_memory():
        while not finished.wait(0.02):
            with suppress(psutil.Error):
                children = psutil.Process().children(recursive=True)
                samples.append(sum(child.memory_info().rss for child in children))

    monitor = threading.Thread(target=sample_memory)
    monitor.start()
    try:
        result = function()
    finally:
        finished.set()
        monitor.join()
    return result, max(samples) / MEGABYTE
