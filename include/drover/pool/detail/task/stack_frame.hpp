#pragma once

#include <cstdint>
#include <string>

namespace drover::detail {

struct stack_frame {
  std::string module;
  std::uintptr_t address = 0;
  std::uintptr_t module_base = 0;
};

}  // namespace drover::detail
