"""Stands for any version of nlohmann/json. The compiler finds the installed headers by itself."""

from conan import ConanFile


class JsonStandIn(ConanFile):
    name = "nlohmann_json"
    package_type = "header-library"

    def package_info(self):
        self.cpp_info.includedirs = []
