// The machinery of pools and sweeps, compiled once for drover's own programs.

#include <drover/runtime.hpp>
