#pragma once

/// Marks what must be one entity across shared libraries built with hidden visibility.
#define DROVER_VISIBLE __attribute__((visibility("default")))

/// Marks a way into machinery that is slow to compile, and that a program may compile just once.
#ifdef DROVER_SEPARATE_COMPILATION
#define DROVER_RUNTIME DROVER_VISIBLE
#else
#define DROVER_RUNTIME inline
#endif
