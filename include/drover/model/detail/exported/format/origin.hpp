#pragma once

// What a node's notes say of the Python code that made it.

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <vector>

#include <drover/model/detail/exported/format/json.hpp>
#include <drover/os/text.hpp>

namespace drover::detail::exported {

class origin {
 public:
  struct caller {
    std::string_view path;
    bool is_pytorchs = false;
  };

  /// `notes` must outlive it.
  explicit origin(const json& notes) {
    const auto note = [&](const char* name) -> std::string_view {
      return notes.contains(name) ? std::string_view(text_of(notes.at(name))) : "";
    };
    // "key,path,class;key,path,class"
    for (const std::string_view call : split(note("nn_module_stack"), ";")) {
      if (call.starts_with("_empty_nn_module_stack")) continue;  // a node that export added
      const std::size_t path = call.find(',') + 1;
      const std::size_t type = call.rfind(',') + 1;
      callers.push_back({.path = call.substr(path, std::max(path, type - 1) - path),
                         .is_pytorchs = call.substr(type).starts_with("torch.nn.")});
    }
    // It has a line for each call of a function named forward, which that call's own line follows.
    for (const std::string_view line : split(note("stack_trace"), "\n")) {
      const auto has = [&](std::string_view text) {
        return line.find(text) != std::string_view::npos;
      };
      if (has(".forward(") && !has(".apply(")) --own_frames_;  // as in super().forward(x)
      if (!line.ends_with(", in forward")) continue;
      ++frames_;
      if (!has("/torch/nn/") && !has("/torch/_") && !has("/torch/fx/") && !has("/torch/export/")) {
        ++own_frames_;
      }
    }
    // A strict export drops the frames of PyTorch's containers.
    if (notes.contains("source_fn_stack")) frames_ = 0;
  }

  /// Whether it ran within a module but not within that module's `forward`, as a hook does.
  [[nodiscard]] bool in_hook() const noexcept { return frames_ > 0 && frames_ < callers.size(); }

  [[nodiscard]] bool in_function() const {
    return own_frames_ > std::ranges::count(callers, false, &caller::is_pytorchs);
  }

  std::vector<caller> callers;  ///< from the outside in

 private:
  std::size_t frames_ = 0;
  std::ptrdiff_t own_frames_ = 0;
};

}  // namespace drover::detail::exported
