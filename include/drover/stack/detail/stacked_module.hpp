#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <torch/nn/module.h>
#include <torch/types.h>

#include <drover/os/error.hpp>
#include <drover/stack/members.hpp>

namespace drover::detail::stacks {

/// Throws `error` unless `input` has at least `rank` dimensions, of which the first is 1 or counts
/// the members. `layout` names the others.
inline void require_stacked(const Tensor& input, std::int64_t members, std::int64_t rank,
                            const char* layout) {
  if (input.dim() >= rank && (input.size(0) == members || input.size(0) == 1)) return;
  fail("a stack of ", members, " needs [members, ", layout, "], but got ", c10::str(input.sizes()),
       ". Pass drover::stack::per_member(x) if the batch is from side_by_side, and otherwise ",
       "drover::stack::for_all(x)");
}

/// With a first dimension that counts the members, even if they share it.
inline Tensor for_each_member(const Tensor& input, std::int64_t members) {
  if (input.size(0) == members) return input;
  c10::DimVector sizes(input.sizes().begin(), input.sizes().end());
  sizes.front() = members;
  return input.expand(sizes);
}

/// Each member's part of a tensor that is stacked, shared or undefined.
inline std::vector<Tensor> shares_of(const Tensor& stacked, std::int64_t members) {
  if (stacked.defined() && stacked.size(0) == members) return stacked.unbind();
  return {static_cast<std::size_t>(members), stacked.defined() ? stacked[0] : stacked};
}

/// The base of a module that stacks one of LibTorch's, under the same names.
class stacked_module : public torch::nn::Module {
 protected:
  explicit stacked_module(const stack::members& all) : members_(all.size()) {}

  /// Builds a `Stock` for each member, and takes their parameters and buffers. Returns one of them.
  template <class Stock, class Options>
  std::shared_ptr<Stock> stack_from(const stack::members& all, const Options& options) {
    const auto alone = state_of(all).each_alone([&] { return std::make_shared<Stock>(options); });
    const auto stacked = [&](const std::string& name, auto list) {
      std::vector<Tensor> parts;
      parts.reserve(alone.size());
      for (const auto& each : alone) parts.push_back((*each.*list)(false)[name].detach());
      return torch::stack(parts);
    };
    for (const std::string& name : alone.front()->named_parameters(false).keys()) {
      register_parameter(name, stacked(name, &Module::named_parameters));
    }
    for (const std::string& name : alone.front()->named_buffers(false).keys()) {
      register_buffer(name, stacked(name, &Module::named_buffers));
    }
    return alone.front();
  }

  /// The parameter or buffer of this name; undefined if the options left it out.
  [[nodiscard]] Tensor tensor_named(const std::string& name) const {
    for (const auto& all : {named_parameters(false), named_buffers(false)}) {
      if (const Tensor* const found = all.find(name)) return *found;
    }
    return {};
  }

  std::int64_t members_;
};

}  // namespace drover::detail::stacks
