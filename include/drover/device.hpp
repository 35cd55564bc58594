#pragma once

// The GPUs of this machine.

#include <drover/device/gpu.hpp>
#include <drover/error.hpp>
