# Asks for an installed drover with the arguments in REQUEST, and prints the targets it got.
cmake_minimum_required(VERSION 3.25)
project(probe LANGUAGES CXX)

find_package(drover ${REQUEST})

set(targets "")
foreach(name IN ITEMS drover cuda torch)
  if(TARGET drover::${name})
    string(APPEND targets " ${name}")
  endif()
endforeach()
message(STATUS "targets:${targets}.")
