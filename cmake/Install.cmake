# The installed package is the same whatever was found when it was configured: it looks for its
# dependencies and components on the user's machine, and holds no absolute path.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder "${CMAKE_INSTALL_DATADIR}/drover")

install(TARGETS drover EXPORT droverTargets INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY include/drover TYPE INCLUDE FILES_MATCHING PATTERN "*.[hi]pp")
install(EXPORT droverTargets NAMESPACE drover:: DESTINATION "${package_folder}")

write_basic_package_version_file(droverConfigVersion.cmake
  COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)
install(DIRECTORY cmake/package/ DESTINATION "${package_folder}")
install(FILES "${PROJECT_BINARY_DIR}/droverConfigVersion.cmake" LICENSE
  examples/python/drover_export.py examples/python/drover_load.py DESTINATION "${package_folder}")
