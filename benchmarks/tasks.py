"""What Python's pools cost for a task that does nothing. drover's side is in tasks.cpp."""

import multiprocessing
from collections.abc import Callable, Iterable

from harness.isolation import local_ray
from harness.serve import check, counted, main, seconds, serve


def echo(n: int) -> int:
    return n


def compete(
    case: str,
    workers: str,
    trips: int,
    one: Callable[[int], int],
    many: Callable[[range], Iterable[int]],
) -> None:
    """`one` waits for a task, and `many` maps them. `trips` suits the pool's speed."""

    def time_all(results: Callable[[range], Iterable[int]], count: int) -> float:
        numbers = range(count)
        return seconds(lambda: check(list(results(numbers)) == list(numbers), "each task's result"))

    def play(_timed: bool) -> float:
        if case == "round_trip":
            return time_all(lambda numbers: map(one, numbers), trips) * 1e6 / trips
        return 5 * trips / time_all(many, 5 * trips)

    serve(counted(workers, "worker"), play)


def with_pool(case: str, workers: str) -> None:
    with multiprocessing.get_context("fork").Pool(int(workers)) as pool:
        compete(
            case,
            workers,
            2000,
            lambda n: pool.apply(echo, (n,)),
            lambda numbers: pool.map(echo, numbers, chunksize=1),
        )


def with_loky(case: str, workers: str) -> None:
    import loky

    # A builtin goes by name, where a function of __main__ would be sent whole with each task.
    with loky.get_reusable_executor(int(workers), timeout=3600) as pool:
        compete(
            case,
            workers,
            1000,
            lambda n: pool.submit(abs, n).result(),
            lambda numbers: pool.map(abs, numbers),
        )


def with_ray(case: str, workers: str) -> None:
    import ray

    with local_ray(int(workers)):
        remote = ray.remote(echo)
        compete(
            case,
            workers,
            300,
            lambda n: ray.get(remote.remote(n)),
            lambda numbers: ray.get([remote.remote(n) for n in numbers]),
        )


if __name__ == "__main__":
    main(with_pool, with_loky, with_ray)
