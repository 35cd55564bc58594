#pragma once

// The three components. They need no LibTorch; <drover/torch.hpp> adds it.

#include <drover/arena.hpp>
#include <drover/pool.hpp>
#include <drover/prefetch.hpp>
