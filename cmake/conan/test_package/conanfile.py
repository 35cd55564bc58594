"""Builds and runs the packaging tests' consumer against the package that was just made."""

from pathlib import Path

from conan import ConanFile
from conan.tools.build import can_run
from conan.tools.cmake import CMake, CMakeToolchain, cmake_layout


class DroverTest(ConanFile):
    settings = ("os", "arch", "compiler", "build_type")
    generators = ("CMakeDeps", "VirtualRunEnv")

    def requirements(self) -> None:
        self.requires(self.tested_reference_str)

    def layout(self) -> None:
        cmake_layout(self, src_folder="../../../tests/packaging/consumer")

    def generate(self) -> None:
        options = self.dependencies["drover"].options
        toolchain = CMakeToolchain(self)
        toolchain.user_presets_path = False
        toolchain.cache_variables["TORCH"] = bool(options.libtorch)
        toolchain.cache_variables["TASKS"] = not options.libtorch  # the model's is a task too
        toolchain.cache_variables["CUDA"] = bool(options.cuda)
        toolchain.cache_variables["TRAIN_ALSO"] = "drover::precompiled"
        toolchain.generate()

    def build(self) -> None:
        cmake = CMake(self)
        cmake.configure()
        cmake.build()

    def test(self) -> None:
        if can_run(self):
            folder = Path(self.build_folder)
            self.run(f'ctest --test-dir "{folder}" --verbose --no-tests=error', env="conanrun")
