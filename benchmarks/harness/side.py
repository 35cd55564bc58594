"""One contestant in one case, as a process that plays rounds on request.

Once it is ready, it prints a line that describes its setting. It then reads "warm-up" or "timed",
plays a round, checks its own output and prints the round's figures on one line. It ends when its
input does. It leaves its results in the folder BENCH_RESULTS, whose deletion is no part of the job.
"""

import os
import select
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

PATIENCE = 1800  # seconds for a round, after which a side is taken to hang
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class SideError(Exception):
    pass


@dataclass
class Sample:
    figures: list[float]
    pss: int = 0  # bytes, of the process and all its descendants, after the round
    wall: float = 0  # seconds, from the start of the process to its end


class Side:
    def __init__(self, command: list[str]) -> None:
        self._command = command
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._results = tempfile.TemporaryDirectory(prefix="bench", ignore_cleanup_errors=True)
        folders = {
            "PYTHONPATH": str(Path(__file__).parents[1]),
            "BENCH_RESULTS": self._results.name,
        }
        self._start = time.perf_counter()
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            start_new_session=True,
            # The kernel hangs up a suspended group when its last link to the session exits.
            preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN),
            env=os.environ | ONE_THREAD | folders,
        )
        self.setting = self._reply()

    def __enter__(self) -> "Side":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def play(self, *, timed: bool) -> Sample:
        """Between rounds the side is suspended, so that its housekeeping slows no other."""
        assert self._process.stdin
        self._signal(signal.SIGCONT)
        with suppress(BrokenPipeError):  # the missing reply explains it
            print("timed" if timed else "warm-up", file=self._process.stdin, flush=True)
        figures = [float(word) for word in self._reply().split()]
        self._signal(signal.SIGSTOP)
        return Sample(figures)

    def weigh(self) -> int:
        total = 0
        for pid in self._family():
            with suppress(OSError):  # it has just ended
                lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
                total += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
        return total * 1024

    def close(self) -> float:
        """Lets the process end, and returns for how many seconds it lived."""
        self._signal(signal.SIGCONT)
        try:
            if self._process.returncode is None:
                self._process.communicate(timeout=60)
        except subprocess.TimeoutExpired:
            self._signal(signal.SIGKILL)
            self._process.wait()
        lived = time.perf_counter() - self._start
        self._results.cleanup()
        return lived

    def _reply(self) -> str:
        assert self._process.stdout
        try:
            answered = select.select([self._process.stdout], [], [], PATIENCE)[0]
            line = self._process.stdout.readline() if answered else ""
        except KeyboardInterrupt:
            self._signal(signal.SIGKILL)
            raise
        if not line:
            self._signal(signal.SIGKILL)
            self._errors.seek(0)
            command, status = " ".join(self._command), self._process.wait()
            raise SideError(f"{command} ended with {status}:\n{self._errors.read()[-4000:]}")
        return line.strip()

    def _signal(self, number: int) -> None:
        for pid in self._family():
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def _family(self) -> list[int]:
        """The processes of its session, whose number is not reused before the side is reaped."""
        if self._process.returncode is not None:
            return []
        members = []
        for entry in Path("/proc").iterdir():
            with suppress(ValueError, OSError):
                if os.getsid(int(entry.name)) == self._process.pid:
                    members.append(int(entry.name))
        return members
