"""The LibTorch in $LIBTORCH_PREFIX, with the pin and the target that ConanCenter's recipe has."""

import os

from conan import ConanFile


class LibTorchStandIn(ConanFile):
    name = "libtorch"
    version = "2.9.1"
    package_type = "shared-library"

    def requirements(self):
        self.requires("nlohmann_json/3.11.3")

    def package_info(self):
        prefix = os.environ.get("LIBTORCH_PREFIX", "")
        self.cpp_info.includedirs = [f"{prefix}/include/torch/csrc/api/include"]
        self.cpp_info.libdirs = [f"{prefix}/lib"]
        self.cpp_info.libs = ["torch", "torch_cpu", "c10"]
