#pragma once

#include <map>
#include <string>

namespace drover {

/// The free text that a safetensors file keeps beside its tensors, in UTF-8.
using metadata = std::map<std::string, std::string>;

}  // namespace drover
