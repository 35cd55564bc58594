#pragma once

#include <map>
#include <string>

#include <drover/arena/shared_tensor.hpp>
#include <drover/io/metadata.hpp>

namespace drover {

/// Everything in one file. The array of a .npy file, alone or in a .npz archive, is named after
/// that file, less its extension.
struct tensor_bundle {
  /// By their names in the file.
  std::map<std::string, shared_tensor> tensors;
  /// Empty unless it is a safetensors file that has some.
  drover::metadata metadata;
};

}  // namespace drover
