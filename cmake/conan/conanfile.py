"""The Conan 2 recipe: `conan create cmake/conan`."""

import re
from pathlib import Path
from typing import Any, ClassVar

from conan import ConanFile
from conan.errors import ConanException, ConanInvalidConfiguration
from conan.tools.build import check_min_cppstd
from conan.tools.files import copy, save

required_conan_version = ">=2.1"

# A build module, which runs in the consumer's find_package(drover).
REQUIRE_COMPONENT = """\
include("${{CMAKE_CURRENT_LIST_DIR}}/{0}.cmake")
if(drover_{0}_MISSING)
  message(FATAL_ERROR "${{drover_{0}_MISSING}}")
endif()
"""


class DroverRecipe(ConanFile):
    name = "drover"
    description = "Train many models at once on one dataset"
    license = "MIT"
    topics = ("process-pool", "shared-memory", "prefetch", "libtorch", "header-only")
    package_type = "header-library"
    no_copy_source = True

    # Conan replaces these declarations with objects of its own.
    settings: ClassVar[Any] = ("os", "compiler")
    options: ClassVar[Any] = {"libtorch": [False, "conan", "system"], "cuda": [False, True]}
    default_options: ClassVar = {"libtorch": False, "cuda": False, "boost/*:header_only": True}
    options_description: ClassVar = {
        "libtorch": "Provide drover::torch, with ConanCenter's CPU LibTorch or with your own",
        "cuda": "Provide drover::cuda, with the headers of your CUDA Toolkit",
    }

    @property
    def _checkout(self) -> Path:
        return Path(self.recipe_folder).parents[1]

    def set_version(self) -> None:
        project = (self._checkout / "CMakeLists.txt").read_text(encoding="utf-8")
        version = re.search(r"project\(drover VERSION (\S+)", project)
        if version is None:
            raise ConanException("CMakeLists.txt names no version")
        self.version = version[1]

    def export_sources(self) -> None:
        for pattern in ("LICENSE", "include/*", "cmake/package/*", "examples/python/*.py"):
            copy(
                self, pattern, self._checkout, self.export_sources_folder, excludes=(".*", "build")
            )

    def requirements(self) -> None:
        # LibTorch pins nlohmann_json, so it goes first: the range below then takes that version.
        if self.options.libtorch == "conan":
            self.requires("libtorch/[>=2.8 <3]")
        self.requires("boost/[>=1.84 <2]")
        self.requires("nlohmann_json/[>=3.11 <4]")

    def validate(self) -> None:
        if self.settings.os != "Linux":
            raise ConanInvalidConfiguration("drover runs on Linux only")
        check_min_cppstd(self, 20)

    def package_id(self) -> None:
        self.info.clear()

    def package(self) -> None:
        source, package = Path(self.source_folder), Path(self.package_folder)
        copy(self, "LICENSE", source, package / "licenses")
        copy(self, "drover_*.py", source / "examples/python", package / "share/drover")
        copy(self, "*.[hi]pp", source / "include", package / "include")
        copy(self, "*runtime.*", source / "cmake/package", package / "cmake")
        for component in ("torch", "cuda"):
            copy(self, f"{component}.cmake", source / "cmake/package", package / "cmake")
            module = package / f"cmake/require_{component}.cmake"
            save(self, module, REQUIRE_COMPONENT.format(component))

    def package_info(self) -> None:
        self.cpp_info.bindirs = []
        self.cpp_info.libdirs = []
        self.cpp_info.system_libs = ["dl", "pthread"]
        self.cpp_info.requires = ["boost::headers", "nlohmann_json::nlohmann_json"]
        if self.options.libtorch == "conan":
            self.cpp_info.requires.append("libtorch::libtorch")

        wanted = {"torch": self.options.libtorch, "cuda": self.options.cuda}
        modules = [f"cmake/require_{name}.cmake" for name, option in wanted.items() if option]
        self.cpp_info.set_property("cmake_build_modules", ["cmake/runtime.cmake", *modules])
