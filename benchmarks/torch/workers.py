"""What it costs to start a PyTorch worker, and to bring its tensors back. See workers.cpp."""

import os
import resource
from multiprocessing.connection import Connection

import torch
import torch.multiprocessing

from harness.serve import check, counted, main, seconds, serve

TENSORS = 1000


def one_op(reply: Connection) -> None:
    reply.send((os.getpid(), torch.ones(16).sum().item()))


def fresh_worker(method: str) -> None:
    context = torch.multiprocessing.get_context(method)
    context.set_forkserver_preload(["__main__", "torch", "torch.multiprocessing"])
    processes = 1 if method == "spawn" else 20

    def one_at_a_time() -> None:
        for _ in range(processes):
            answer, reply = context.Pipe(duplex=False)
            process = context.Process(target=one_op, args=(reply,))
            process.start()
            check(answer.recv() == (process.pid, 16), "a sum from a new process")
            process.join()

    serve("one at a time", lambda _timed: seconds(one_at_a_time) * 1e3 / processes)


def make_tensor(n: int) -> torch.Tensor:
    return torch.full((400_000,), float(n))


def return_tensors(workers: str) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # each tensor keeps a descriptor
    with torch.multiprocessing.get_context("spawn").Pool(int(workers)) as pool:

        def collect(kept: list[torch.Tensor]) -> None:
            for n, tensor in enumerate(pool.imap(make_tensor, range(TENSORS))):
                least, most = tensor.aminmax()
                check(least.item() == n == most.item(), "a tensor full of its number")
                kept.append(tensor)

        def play(_timed: bool) -> float:
            kept: list[torch.Tensor] = []
            return seconds(lambda: collect(kept))

        serve(counted(workers, "worker"), play)


if __name__ == "__main__":
    main(fresh_worker, return_tensors)
