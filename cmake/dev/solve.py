"""Installs conda-forge packages into a folder, on a machine that has no conda client.

Usage: solve.py PREFIX SPEC...
"""

import asyncio
import sys

from rattler import MatchSpec, VirtualPackage, install, solve


async def create(prefix: str, specs: list[str]) -> None:
    wanted = [MatchSpec(spec, strict=False) for spec in specs]
    records = await solve(["conda-forge"], wanted, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(sys.argv[1], sys.argv[2:]))
