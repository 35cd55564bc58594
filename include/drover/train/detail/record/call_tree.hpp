#pragma once

// The sequences of calls that one loss function has made. Those that begin alike share a branch.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <ATen/core/ivalue.h>
#include <c10/util/FunctionRef.h>

#include <drover/train/detail/record/placeholder.hpp>

namespace drover::detail::record {

/// Calls `visit` for each defined tensor in these arguments or results, and in their lists.
template <class Visit>
void for_each_tensor(c10::ArrayRef<c10::IValue> values, const Visit& visit) {
  for (const c10::IValue& each : values) {
    if (each.isList()) for_each_tensor(each.toListRef(), visit);
    if (each.isTensor() && each.toTensor().defined()) visit(each.toTensor());
  }
}

/// A copy of these values, with `change(tensor)` in the place of each of those tensors.
inline std::vector<c10::IValue> with_tensors(c10::ArrayRef<c10::IValue> values,
                                             c10::function_ref<Tensor(const Tensor&)> change) {
  std::vector<c10::IValue> changed;
  changed.reserve(values.size());
  for (const c10::IValue& each : values) {
    if (each.isList()) {
      c10::impl::GenericList list(each.toList().elementType());
      for (c10::IValue& item : with_tensors(each.toListRef(), change))
        list.push_back(std::move(item));
      changed.emplace_back(std::move(list));
    } else if (each.isTensor() && each.toTensor().defined()) {
      changed.emplace_back(change(each.toTensor()));
    } else {
      changed.push_back(each);
    }
  }
  return changed;
}

/// One tensor that a call returns. Arguments are counted as `for_each_tensor` visits them.
struct result_form {
  outline form;
  std::optional<std::size_t> shares_with{};  ///< the argument whose memory it has
  bool is_that_argument = false;
  Tensor stand_in{};  ///< a placeholder, which is used again at each step
};

/// A call, or with no results the end of a sequence.
struct call_node {
  std::vector<std::int64_t> key{};  ///< its operator and all that matters of its arguments
  std::vector<result_form> results{};
  /// What it returns, with a tensor of no meaning for each of `results`. Empty if that is just one.
  std::vector<c10::IValue> returns{};
  bool is_factory = false;
  bool draws = false;  ///< whether it drops elements at random
  std::vector<call_node*> next{};
  std::shared_ptr<void> made{};  ///< at an end: whatever replays the sequence

  [[nodiscard]] call_node* follower(const std::vector<std::int64_t>& wanted) const noexcept {
    for (call_node* const each : next) {
      if (each->key == wanted) return each;
    }
    return nullptr;
  }

  /// Notes what an operator returned for these tensors. False if it was anything but dense tensors.
  [[nodiscard]] bool describe(c10::ArrayRef<c10::IValue> returned,
                              const std::vector<Tensor>& given) {
    bool dense = std::ranges::all_of(returned, [](const c10::IValue& each) {
      return each.isTensor() || each.isTensorList() || each.isNone();
    });
    for_each_tensor(returned, [&](const Tensor& each) {
      dense = dense && each.layout() == at::kStrided && !each.is_nested() && !each.is_quantized();
      if (!dense) return;
      result_form& result = results.emplace_back(outline(each));
      for (std::size_t i = 0; i != given.size() && !result.is_that_argument; ++i) {
        if (!given[i].has_storage() || !each.is_alias_of(given[i])) continue;
        result.shares_with = i;
        result.is_that_argument = each.is_same(given[i]);
      }
    });
    if (returned.size() != 1 || results.size() != 1 || !returned.front().isTensor()) {
      returns = with_tensors(returned, [](const Tensor&) { return at::empty({0}); });
    }
    return dense;
  }
};

class call_tree {
 public:
  /// It starts afresh when it has grown too large, so call it only between sequences.
  [[nodiscard]] call_node& root() {
    if (nodes_.size() > most_nodes || ends_ > most_ends) *this = {};
    if (nodes_.empty()) nodes_.emplace_back();
    return nodes_.front();
  }

  call_node& add(call_node& after, call_node node) {
    return *after.next.emplace_back(&nodes_.emplace_back(std::move(node)));
  }

  call_node& add_end(call_node& after, std::vector<std::int64_t> key) {
    ++ends_;
    return add(after, {.key = std::move(key)});
  }

 private:
  static constexpr std::size_t most_nodes = 1U << 17U;
  static constexpr std::size_t most_ends = 512;

  std::deque<call_node> nodes_;
  std::size_t ends_ = 0;
};

}  // namespace drover::detail::record
