#pragma once

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <drover/arena/save.hpp>
#include <drover/io/detail/read_elements.hpp>
#include <drover/io/detail/tensor_file.hpp>
#include <drover/io/shape.hpp>
#include <drover/os/error.hpp>
#include <drover/torch/state_dict.hpp>

namespace drover::detail {

tensor_dict live_state(const torch::nn::Module& model) {
  tensor_dict state;
  for (const auto& item : model.named_parameters()) state.emplace(item.key(), item.value());
  for (const auto& item : model.named_buffers()) state.emplace(item.key(), item.value());
  return state;
}

/// One line for each way in which `state` does not suit `live`.
inline std::vector<std::string> state_mismatches(const tensor_dict& live,
                                                 const tensor_dict& state) {
  std::vector<std::string> lines;
  for (const auto& [name, tensor] : live) {
    const auto found = state.find(name);
    if (found == state.end() || !found->second.defined()) {
      // Python's safetensors keeps only one name of a weight that two layers share.
      const auto supplies = [&](const tensor_dict::value_type& other) {
        // NOLINTNEXTLINE(modernize-type-traits): it takes the member `is_same` for the trait
        return other.first != name && other.second.is_same(tensor) && state.contains(other.first);
      };
      if (found != state.end() || std::ranges::none_of(live, supplies)) {
        lines.push_back(concat(name, " is missing"));
      }
    } else if (found->second.sizes() != tensor.sizes()) {
      lines.push_back(concat(name, " has shape ", shape_text(found->second.sizes().vec()),
                             ", but the model's is ", shape_text(tensor.sizes().vec())));
    }
  }
  for (const auto& entry : state) {
    if (!live.contains(entry.first)) lines.push_back(concat(entry.first, " is not in the model"));
  }
  return lines;
}

/// What every name of `longer` has before a name of `shorter`, such as "_orig_mod."; or nothing.
inline std::string extra_prefix(const tensor_dict& longer, const tensor_dict& shorter) {
  if (longer.empty()) return {};
  const std::string& first = longer.begin()->first;
  for (auto dot = first.find('.'); dot != std::string::npos; dot = first.find('.', dot + 1)) {
    const std::string_view prefix(first.data(), dot + 1);
    const auto explained = [&](const tensor_dict::value_type& entry) {
      return entry.first.starts_with(prefix) && shorter.contains(entry.first.substr(dot + 1));
    };
    if (std::ranges::all_of(longer, explained)) return std::string(prefix);
  }
  return {};
}

void require_fitting(const torch::nn::Module& model, const tensor_dict& live,
                     const tensor_dict& state) {
  const std::vector<std::string> lines = state_mismatches(live, state);
  if (lines.empty()) return;
  const std::string start = concat("the state dict does not fit this ", model.name());
  if (const std::string prefix = extra_prefix(state, live); !prefix.empty()) {
    fail(start, ": all its names begin with \"", prefix,
         "\", as a wrapper such as torch.compile or DistributedDataParallel makes them. Strip that "
         "before saving: {k.removeprefix(\"",
         prefix, "\"): v for k, v in state.items()}");
  }
  if (const std::string prefix = extra_prefix(live, state); !prefix.empty()) {
    fail(start, ": the model's names all begin with \"", prefix,
         "\", and its own do not. Load it into the submodule of that name");
  }
  constexpr std::size_t most = 20;
  std::string list;
  for (std::size_t i = 0; i != std::min(lines.size(), most); ++i) list += "\n  " + lines[i];
  if (lines.size() > most) list += concat("\n  and ", lines.size() - most, " more");
  fail(start, "; build the model as it was when saved:", list);
}

tensor_dict copied_to_cpu(tensor_dict state) {
  for (auto& [name, tensor] : state) {
    tensor = tensor.detach().to(torch::kCPU, /*non_blocking=*/false, /*copy=*/true);
  }
  return state;
}

void copy_state(const torch::nn::Module& model, const tensor_dict& live, const tensor_dict& state) {
  require_fitting(model, live, state);
  for (const auto& [name, tensor] : state) live.at(name).detach().copy_(tensor.detach());
}

}  // namespace drover::detail

namespace drover {

void save_state_dict(const std::filesystem::path& path, const tensor_dict& state,
                     const metadata& notes) {
  std::vector<torch::Tensor> held;
  std::vector<detail::named_ref> refs;
  for (const auto& [name, tensor] : state) {
    try {
      detail::require_plain(tensor);
      refs.emplace_back(name, as_ref(held.emplace_back(detail::on_host(tensor))));
    } catch (const error& e) {
      throw file_error("save", path, detail::concat(name, ": ", e.what()));
    }
  }
  save_safetensors(path, refs, notes);
}

tensor_dict read_state_dict(const std::filesystem::path& path) {
  if (path.empty()) {
    throw file_error("load", path,
                     "the path is empty. So is the best_model of a trial that saved no model: give "
                     "the trial a drover::checkpoint, and run the sweep in a new folder",
                     {ENOENT, std::generic_category()});
  }
  const detail::tensor_file file(path);
  tensor_dict state;
  for (const detail::stored_tensor& stored : file.all()) {
    torch::Tensor tensor = torch::empty(stored.sizes, to_scalar_type(stored.type));
    detail::read_elements(file, stored, static_cast<std::byte*>(tensor.mutable_data_ptr()));
    state.emplace(stored.name, std::move(tensor));
  }
  return state;
}

}  // namespace drover
