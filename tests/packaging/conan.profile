# For the test only: Conan takes the dependencies that are installed, and downloads none.
[settings]
arch=x86_64
build_type=Debug
compiler=gcc
compiler.cppstd=20
compiler.libcxx=libstdc++11
compiler.version=15
os=Linux

[platform_requires]
boost/1.91.0

[conf]
tools.build:jobs=1
tools.cmake.cmaketoolchain:extra_variables={"CMAKE_CXX_FLAGS_DEBUG": "-O0"}
tools.cmake.cmaketoolchain:generator=Ninja
