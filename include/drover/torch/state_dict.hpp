#pragma once

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>
#include <torch/types.h>

#include <drover/arena/save.hpp>
#include <drover/io/detail/read_elements.hpp>
#include <drover/io/detail/tensor_file.hpp>
#include <drover/io/file_error.hpp>
#include <drover/io/metadata.hpp>
#include <drover/io/shape.hpp>
#include <drover/os/error.hpp>
#include <drover/torch/codec.hpp>
#include <drover/torch/dtype.hpp>
#include <drover/torch/tensor.hpp>

namespace drover {

/// Tensors by name, such as a model's state. A task can take or return one.
using tensor_dict = std::map<std::string, torch::Tensor>;

namespace detail {

/// A model and all the modules in it. Parents come first.
template <class Module>
std::vector<Module*> modules_of(Module& model) {
  std::vector<Module*> all{&model};
  for (const auto& child : model.modules(false)) all.push_back(child.get());
  return all;
}

/// A module's own parameters and buffers, not copies.
inline tensor_dict live_state(const torch::nn::Module& model) {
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

/// Throws an `error` that lists the ways in which `state` does not suit `model`, if there are any.
inline void require_fitting(const torch::nn::Module& model, const tensor_dict& live,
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

inline tensor_dict copied_to_cpu(tensor_dict state) {
  for (auto& [name, tensor] : state) {
    tensor = tensor.detach().to(torch::kCPU, /*non_blocking=*/false, /*copy=*/true);
  }
  return state;
}

/// Copies `state` into `live`, which is of `model`, if all of it fits.
inline void copy_state(const torch::nn::Module& model, const tensor_dict& live,
                       const tensor_dict& state) {
  require_fitting(model, live, state);
  for (const auto& [name, tensor] : state) live.at(name).detach().copy_(tensor.detach());
}

}  // namespace detail

/// A copy on the CPU of a model's parameters and buffers, under the names that Python gives them.
/// Further training does not change it.
[[nodiscard]] inline tensor_dict state_dict(const torch::nn::Module& model) {
  return detail::copied_to_cpu(detail::live_state(model));
}

/// The same for a module's holder, such as `torch::nn::Linear`.
template <class Module>
[[nodiscard]] tensor_dict state_dict(const torch::nn::ModuleHolder<Module>& model) {
  return state_dict(*model);
}

/// Copies `state` into a model, converting to its devices and dtypes. If names or shapes differ,
/// throws an `error` that lists them and leaves the model as it was.
inline void load_state_dict(torch::nn::Module& model, const tensor_dict& state) {
  detail::copy_state(model, detail::live_state(model), state);
}

/// The same for a module's holder, such as `torch::nn::Linear`.
template <class Module>
void load_state_dict(const torch::nn::ModuleHolder<Module>& model, const tensor_dict& state) {
  load_state_dict(*model.ptr(), state);
}

/// Saves as safetensors, which Python reads with `safetensors.torch.load_file`. A failure throws
/// `file_error` and leaves the old file as it was.
inline void save_state_dict(const std::filesystem::path& path, const tensor_dict& state,
                            const metadata& notes = {}) {
  std::vector<torch::Tensor> on_host;
  std::vector<detail::named_ref> refs;
  for (const auto& [name, tensor] : state) {
    try {
      detail::require_plain(tensor);
      on_host.push_back(tensor.detach().cpu().resolve_conj().resolve_neg().contiguous());
      refs.emplace_back(name, as_ref(on_host.back()));
    } catch (const error& e) {
      throw file_error("save", path, detail::concat(name, ": ", e.what()));
    }
  }
  save_safetensors(path, refs, notes);
}

/// Reads a safetensors file into private, writable CPU tensors. Throws `file_error`.
[[nodiscard]] inline tensor_dict read_state_dict(const std::filesystem::path& path) {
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
