"""The CPU seconds that compiling one of the manual's programs takes, unoptimised."""

import os
import re
import resource
import subprocess
import tempfile
from pathlib import Path

from harness.serve import main, serve

ROOT = Path(__file__).parents[1]

NAMES = "algorithm chrono cstdio filesystem functional map memory mutex random ranges string vector"
STANDARD_HEADERS = "".join(f"#include <{name}>\n" for name in NAMES.split())
LOOP_ALONE = """
#include <iostream>
#include <torch/torch.h>
int main() {
  using namespace torch::nn;
  Sequential net(Linear(3, 8), ReLU(), Linear(8, 3));
  torch::optim::Adam adam(net->parameters(), 0.1);
  const torch::Tensor x = torch::randn({8, 3});
  for (int step = 0; step != 9; ++step) {
    adam.zero_grad();
    const torch::Tensor loss = torch::mse_loss(net->forward(x), x);
    loss.backward();
    adam.step();
    std::cout << loss.item<double>();
  }
}
"""


def program(name: str) -> str:
    """A floor, an example, or the first program on a page of the manual."""
    if name in (floors := {"standard": STANDARD_HEADERS, "libtorch": LOOP_ALONE}):
        return floors[name]
    if name.endswith(".cpp"):
        return (ROOT / name).read_text()
    with tempfile.TemporaryDirectory() as folder:
        script = ROOT / "tests/manual/programs.cmake"
        subprocess.run(
            ["cmake", f"-DPAGE={ROOT / name}", f"-DFOLDER={folder}", "-P", script], check=True
        )
        return Path(folder, f"{Path(name).stem}_1.cpp").read_text()


def build(name: str, way: str, include: str = str(ROOT / "include")) -> None:
    """`way` is header_only, separate or precompiled. `include` may be another version's headers."""
    text, prefix = program(name), os.environ["CMAKE_PREFIX_PATH"].split(":")[0]
    compiler = [os.environ["CXX"], "-std=c++20", "-O0", "-I", include, "-isystem"]
    compiler += [f"{prefix}/include", "-isystem", f"{prefix}/include/torch/csrc/api/include"]
    if way != "header_only":
        compiler += ["-DDROVER_SEPARATE_COMPILATION", "-DDROVER_SEPARATE_TORCH"]

    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "program.cpp").write_text(text)
        if way == "precompiled":
            Path(folder, "all.hpp").write_text("".join(re.findall(r"#include.*\n", text)))
            subprocess.run([*compiler, "all.hpp"], cwd=folder, check=True)
            compiler += ["-include", "all.hpp", "-Werror=invalid-pch"]

        def play(timed: bool) -> float:
            before = spent()
            if timed:  # nothing needs warming up
                subprocess.run([*compiler, "-c", "program.cpp"], cwd=folder, check=True)
            return spent() - before

        serve(way.replace("_", " "), play)


if __name__ == "__main__":
    main(build)
