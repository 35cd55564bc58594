// The source of drover::runtime.

#include <drover/runtime.hpp>
