# cmake -DPAGE=<a Markdown file> -DFOLDER=<a folder> -P programs.cmake
# Writes each program of a page to FOLDER, as NAME_1.cpp, NAME_2.cpp and so on, and sets `programs`
# to those files. A program is a C++ block that has an #include and a main.
cmake_minimum_required(VERSION 3.25)

cmake_path(GET PAGE STEM name)
file(READ "${PAGE}" rest)
set(programs "")
set(number 0)
while(rest MATCHES "\n```cpp\n(.*)")
  set(rest "${CMAKE_MATCH_1}")
  string(FIND "${rest}" "\n```\n" end)
  string(SUBSTRING "${rest}" 0 ${end} code)
  if(code MATCHES "#include.*int main\\(")
    math(EXPR number "${number} + 1")
    list(APPEND programs "${FOLDER}/${name}_${number}.cpp")
    file(CONFIGURE OUTPUT "${FOLDER}/${name}_${number}.cpp" CONTENT "@code@\n" @ONLY)
  endif()
endwhile()
