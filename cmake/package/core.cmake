# Finds what drover::drover needs and defines drover::dependencies, or sets drover_core_MISSING to
# a sentence that says what is absent. The source tree and the installed package share the files in
# this folder, so every way in gives the same targets and the same messages.

unset(drover_core_MISSING)
if(TARGET drover::dependencies)
  return()
endif()

set(drover_OLDEST_BOOST 1.84) # the first whose PFR knows the names of fields

find_package(Threads QUIET)
if(NOT TARGET nlohmann_json::nlohmann_json)
  find_package(nlohmann_json 3.11 QUIET)
endif()

# Only Boost's headers are needed, and several distributions ship them with no CMake package.
# A Boost that the user's project has found already comes first.
find_path(DROVER_BOOST_INCLUDE_DIR boost/version.hpp
  HINTS ${Boost_INCLUDE_DIRS} ${Boost_ROOT} ${BOOST_ROOT} ENV BOOST_ROOT
  PATH_SUFFIXES include
  NO_DEFAULT_PATH)
find_path(DROVER_BOOST_INCLUDE_DIR boost/version.hpp DOC "The folder that holds boost/version.hpp")
mark_as_advanced(DROVER_BOOST_INCLUDE_DIR)
set(drover_BOOST_VERSION "")
if(EXISTS "${DROVER_BOOST_INCLUDE_DIR}/boost/version.hpp")
  file(STRINGS "${DROVER_BOOST_INCLUDE_DIR}/boost/version.hpp" drover_BOOST_VERSION
    REGEX "^#define BOOST_LIB_VERSION ")
  string(REGEX REPLACE ".*\"([0-9]+)_([0-9]+).*" "\\1.\\2" drover_BOOST_VERSION
    "${drover_BOOST_VERSION}")
endif()

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  set(drover_core_MISSING "drover runs on Linux only.")
elseif(NOT TARGET Threads::Threads)
  set(drover_core_MISSING "drover needs POSIX threads, which were not found.")
elseif(NOT TARGET nlohmann_json::nlohmann_json)
  set(drover_core_MISSING "drover needs nlohmann_json 3.11 or later, which was not found. \
Add its prefix to CMAKE_PREFIX_PATH.")
elseif(NOT drover_BOOST_VERSION)
  set(drover_core_MISSING "drover needs the headers of Boost ${drover_OLDEST_BOOST} or later, \
which were not found. Add their prefix to CMAKE_PREFIX_PATH.")
elseif(drover_BOOST_VERSION VERSION_LESS drover_OLDEST_BOOST)
  set(drover_core_MISSING "drover needs Boost ${drover_OLDEST_BOOST} or later, but \
${DROVER_BOOST_INCLUDE_DIR} holds ${drover_BOOST_VERSION}. Set DROVER_BOOST_INCLUDE_DIR to the \
folder that holds a newer boost/version.hpp.")
else()
  add_library(drover::dependencies INTERFACE IMPORTED ${drover_TARGET_SCOPE})
  target_include_directories(drover::dependencies INTERFACE "${DROVER_BOOST_INCLUDE_DIR}")
  target_link_libraries(drover::dependencies
    INTERFACE Threads::Threads nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
endif()
