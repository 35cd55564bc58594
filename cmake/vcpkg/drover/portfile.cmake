# Installs the checkout that holds this port. The features only add dependencies: the package finds
# its components when a project asks for them.

set(VCPKG_BUILD_TYPE release) # header-only
get_filename_component(SOURCE_PATH "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

vcpkg_cmake_configure(
  SOURCE_PATH "${SOURCE_PATH}"
  OPTIONS
    -DDROVER_BUILD_BENCHMARKS=OFF
    -DDROVER_BUILD_EXAMPLES=OFF
    -DDROVER_BUILD_TESTS=OFF
    -DDROVER_WITH_TORCH=OFF)
vcpkg_cmake_install()

file(RENAME "${CURRENT_PACKAGES_DIR}/share/${PORT}/LICENSE"
  "${CURRENT_PACKAGES_DIR}/share/${PORT}/copyright")
file(INSTALL "${CMAKE_CURRENT_LIST_DIR}/usage" DESTINATION "${CURRENT_PACKAGES_DIR}/share/${PORT}")
