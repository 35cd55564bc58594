"""Runs drover, its peers and a floor side by side. docs/performance.md gives the method."""

import argparse
import os
import signal
import sys
from pathlib import Path

from harness import contest, report
from harness.cases import Case, all_cases
from harness.side import Side, SideError


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="the default is all")
    parser.add_argument("--device", help="for the gpu cases; ./dev bench --cuda passes cuda:0")
    parser.add_argument(
        "--fashion-mnist",
        type=Path,
        default=Path("/usr/share/datasets/fashion-mnist"),
        metavar="FOLDER",
        help="the IDX files, for the asha case",
    )
    parser.add_argument(
        "--earlier",
        type=Path,
        metavar="INCLUDE",
        help="another version's headers, as a peer for build_time",
    )
    parser.add_argument("--rounds", type=int, metavar="N", help="in place of each case's own")
    parser.add_argument("--rehearse", action="store_true", help="only warm up, and time nothing")
    parser.add_argument("--programs", type=Path, required=True, help="the folder of the C++ sides")
    parser.add_argument("--output", type=Path, required=True, help="for bench.json and bench.svg")
    parser.add_argument("--json", type=Path, metavar="FILE", help="in place of bench.json")
    parser.add_argument("--targets", action="store_true", help="only name the programs to build")
    return parser.parse_args()


def choose(cases: list[Case], names: list[str]) -> list[Case]:
    known = list(dict.fromkeys(name for case in cases for name in case.names))
    for name in names:
        if name not in known:
            sys.exit(f'error: there is no case "{name}". There are: {", ".join(known)}')
    return [case for case in cases if not names or set(case.names) & set(names)]


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.split(": ")[1] for line in lines if line.startswith("model name")), "")
    return f"{len(os.sched_getaffinity(0))} CPUs ({model}), Linux {os.uname().release}"


def main() -> int:
    options = parse_options()
    cases = choose(
        all_cases(
            options.programs,
            options.output,
            options.fashion_mnist,
            options.device,
            options.earlier,
            options.rehearse,
        ),
        options.cases,
    )
    if options.targets:
        programs = {Path(word) for case in cases if not case.skipped for word in case.drover[0]}
        print(*(each.name for each in programs if each.parent == options.programs))
        return 0

    for stop in (signal.SIGTERM, signal.SIGHUP):  # or suspended sides would stay
        signal.signal(stop, signal.default_int_handler)
    options.output.mkdir(parents=True, exist_ok=True)
    rows: list[contest.Row] = []
    failed = []
    for case in cases:
        if case.skipped:
            print(f"== {case.name} is skipped: {case.skipped}")
            continue
        print(f"== {case.name}", flush=True)
        try:
            if case.prepare:
                Side(case.prepare).close()
            if options.rehearse:
                contest.rehearse(case)
                continue
            for row in contest.run(case, options.rounds):
                rows.append(row)
                print(report.details(row), flush=True)
                (options.json or options.output / "bench.json").write_text(report.as_json(rows))
        except SideError as error:
            failed.append(case.name)
            print(error, file=sys.stderr)

    if rows:
        print(f"\nMedians, ± half the range, on {hardware()}\n\n{report.table(rows)}")
        (options.output / "bench.svg").write_text(report.chart(rows))
    if failed:
        print(f"error: these cases failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
