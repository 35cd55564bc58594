#pragma once

// Tensors in shared memory, and their files.

#include <drover/arena/arena.hpp>
#include <drover/arena/ragged_tensor.hpp>
#include <drover/arena/save.hpp>
#include <drover/arena/shared_tensor.hpp>
#include <drover/arena/tensor_interface.hpp>
#include <drover/arena/tensor_ref.hpp>
#include <drover/arena/writable_tensor.hpp>
#include <drover/cpus.hpp>
#include <drover/error.hpp>
#include <drover/io.hpp>
