"""The Python end of the conversation with the suite, which side.py describes."""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

# Plays a round and returns its figures. A warm-up, for which the argument is False, looks at all of
# its output; a timed round looks at enough to show that it was made.
Play: TypeAlias = Callable[[bool], float | tuple[float, ...]]

_replies = sys.stdout


def main(*sides: Callable[..., None]) -> None:
    """Runs the side that the command line names, with the words that follow as its arguments."""
    global _replies
    by_name = {side.__name__: side for side in sides}
    if len(sys.argv) < 2 or sys.argv[1] not in by_name:
        sys.exit("This script plays one side of a benchmark; run them with ./dev bench.")
    _replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints is no reply
    by_name[sys.argv[1]](*sys.argv[2:])


def serve(setting: str, play: Play) -> None:
    print(setting, file=_replies, flush=True)
    for line in sys.stdin:
        figures = play(line.strip() == "timed")
        print(*(figures if isinstance(figures, tuple) else [figures]), file=_replies, flush=True)


def check(holds: object, expectation: str) -> None:
    if not holds:
        raise RuntimeError(f"wrong output: expected {expectation}")


def new_folder() -> Path:
    """For a round's results. The suite deletes it after the side has ended."""
    return Path(tempfile.mkdtemp(dir=os.environ["BENCH_RESULTS"]))


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def rate(one_pass: Callable[[], int]) -> float:
    """Items a second, over at least half a second. `one_pass` returns how many it got through."""
    start, items = time.perf_counter(), 0
    while time.perf_counter() - start < 0.5:
        items += one_pass()
    return items / (time.perf_counter() - start)


def cpus() -> int:
    """The workers or threads that a side may use, as in side.hpp."""
    return min(len(os.sched_getaffinity(0)), 4)


def counted(count: int | str, thing: str) -> str:
    return f"{count} {thing}{'' if int(count) == 1 else 's'}"
