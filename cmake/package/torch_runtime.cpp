// The source of drover::torch_runtime.

#include <drover/torch_runtime.hpp>
