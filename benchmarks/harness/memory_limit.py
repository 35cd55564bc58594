"""Runs a command whose memory, the page cache included, is limited: BYTES COMMAND...

The limit is that of a new cgroup: under version 1 a child of our own, and otherwise systemd's.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path


def own_version_1_cgroup() -> Path | None:
    """Its folder, if the memory controller is of version 1 and we may write there."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        folder = Path(f"/sys/fs/cgroup/memory{path}")
        if controllers == "memory" and os.access(folder, os.W_OK):
            return folder
    return None


def is_possible() -> bool:
    has_systemd = Path("/run/systemd/system").is_dir() and shutil.which("systemd-run")
    return bool(own_version_1_cgroup() or has_systemd)


def run(limit: int, command: list[str]) -> int:
    parent = own_version_1_cgroup()
    if parent is None:
        manager = "--system" if os.geteuid() == 0 else "--user"
        scope = ["systemd-run", manager, "--scope", "--quiet", f"--property=MemoryMax={limit}"]
        return subprocess.call([*scope, *command])
    group = parent / f"drover-bench-{os.getpid()}"
    group.mkdir()
    try:
        (group / "memory.limit_in_bytes").write_text(str(limit))
        return subprocess.call(command, preexec_fn=lambda: (group / "cgroup.procs").write_text("0"))
    finally:
        group.rmdir()


if __name__ == "__main__":
    sys.exit(run(int(sys.argv[1]), sys.argv[2:]))
