#pragma once

// Element types, shapes and the error that files give. arena.hpp loads and saves tensors.

#include <drover/error.hpp>
#include <drover/io/dtype.hpp>
#include <drover/io/file_error.hpp>
#include <drover/io/half.hpp>
#include <drover/io/metadata.hpp>
#include <drover/io/shape.hpp>
