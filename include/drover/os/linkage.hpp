#pragma once

/// Marks what must be one entity across shared libraries built with hidden visibility.
#define DROVER_VISIBLE __attribute__((visibility("default")))

/// Marks a function whose body is in the header's implementation file, impl/NAME.ipp. The header
/// includes that file at its end, unless the program compiles it just once, through runtime.hpp.
#ifdef DROVER_SEPARATE_COMPILATION
#define DROVER_RUNTIME DROVER_VISIBLE
#else
#define DROVER_RUNTIME inline
#endif
