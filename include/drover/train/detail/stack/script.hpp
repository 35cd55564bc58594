#pragma once

// One member's recorded calls, apart from its tensors, so that they can be made for any members.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <drover/train/detail/record/recorder.hpp>

namespace drover::detail::stacks {

using at::Tensor;

inline bool is_among(const c10::FunctionSchema& schema, std::string_view names) {
  return std::ranges::count(split(names, " "),
                            std::string_view(schema.name()).substr(std::size("aten::") - 1)) > 0;
}

/// A stack puts off all that would launch a kernel for each member. A slice of the batch launches
/// none, and each member may take another.
inline record::treatment treatment_of(const c10::FunctionSchema& schema) {
  using enum record::treatment;
  const c10::OperatorHandle op = *c10::Dispatcher::singleton().findSchema(schema.operator_name());
  if (!schema.name().starts_with("aten::") || op.hasTag(at::Tag::dynamic_output_shape) ||
      op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::inplace_view) ||
      std::ranges::any_of(schema.arguments(), &c10::Argument::is_out)) {
    return unknown;
  }
  if (is_among(schema, "_has_compatible_shallow_copy_type")) return set_data;
  if (is_among(schema, "batch_norm instance_norm")) return batch_norm;
  return is_among(schema, "select slice narrow") ? known : layer;
}

/// The operators that a stack runs in a way of its own.
enum class rule : std::uint8_t {
  none,
  dropout,
  arithmetic,
  recurrent,
  attention,
  cross_entropy,
  embedding
};

/// Values are numbered: first the tensors from outside, and then the calls' results.
struct scripted_call {
  c10::OperatorHandle op;
  std::vector<c10::IValue> arguments;  ///< with a tensor of no meaning for each of `reads`
  c10::impl::LocalDispatchKeySet keys;
  bool gradients;
  at::ScalarType autocast;
  bool draws;
  rule way = rule::none;
  std::vector<std::size_t> reads{};
  std::vector<std::size_t> writes{};
  std::vector<std::optional<record::outline>> fresh{};  ///< by result; unset for a view
  std::optional<std::size_t> lifted{};  ///< which of the members' own numbers it takes
};

struct script {
  /// A number that may differ from one member or step to the next.
  struct number {
    std::size_t call;
    std::size_t position;
    std::size_t pending;  ///< its place among a recorder's arguments
  };

  /// `result` is the placeholder that the function returned.
  script(const record::pending_calls& pending, const Tensor& result, at::Device device)
      : written(pending.externals.size()) {
    const auto id_of = [&](const Tensor& tensor) {
      const record::placeholder* const stand_in = record::placeholder::in(tensor);
      return stand_in != nullptr ? written.size() + stand_in->number
                                 : pending.externals.find(tensor);
    };
    // Whose memory each value has.
    std::vector<std::size_t> bases(written.size() + pending.placeholders);
    std::iota(bases.begin(), bases.end(), std::size_t{0});
    last_use.resize(bases.size());
    for (const record::external& each : pending.externals) outside.emplace_back(each.tensor);
    for (const record::pending_call& call : pending.calls) {
      const auto given = pending.arguments_of(call);
      scripted_call& made = calls.emplace_back(
          scripted_call{call.op, {}, call.keys, call.gradients, call.autocast, call.node->draws});
      made.arguments = record::with_tensors(given, [&](const Tensor& each) {
        last_use[made.reads.emplace_back(id_of(each))] = calls.size() - 1;
        return at::empty({0});
      });
      for (const record::result_form& each : call.node->results) {
        const std::size_t id =
            made.writes.emplace_back(id_of(pending.result_of(call, made.writes.size())));
        if (each.shares_with) bases[id] = bases[made.reads[*each.shares_with]];
        made.fresh.push_back(each.shares_with ? std::nullopt : std::optional(each.form));
        if (each.form.device != device)
          obstacle = concat(call.op.schema().name(), " makes a tensor on another device");
      }
      writes_in_place = writes_in_place || call.op.schema().is_mutable();
      const record::treatment how = treatment_of(call.op.schema());
      for (std::size_t i = 0; i != given.size(); ++i) {
        if (!record::writes_to(call.op.schema(), given, how, i)) continue;
        record::for_each_tensor(given.slice(i, 1), [&](const Tensor& each) {
          if (bases[id_of(each)] < written.size()) written[bases[id_of(each)]] = true;
        });
      }
      find_numbers(made, given, call.first_argument);
    }
    last_use[returned = id_of(result)] = calls.size();
    check_writes(pending);
  }

  std::vector<scripted_call> calls;
  std::vector<record::outline> outside;
  std::vector<bool> written;          ///< by tensor from outside
  std::vector<std::size_t> last_use;  ///< by value
  std::size_t returned = 0;
  bool writes_in_place = false;
  std::vector<number> lifted;  ///< which become a tensor with an element for each member
  std::vector<number> shared;  ///< in which the members of a stack must agree
  std::string obstacle;        ///< to making the calls at all
  std::string alone;           ///< why they must be made for one member at a time

 private:
  void check_writes(const record::pending_calls& pending) {
    for (std::size_t i = 0; i != written.size(); ++i) {
      const record::external& one = pending.externals[i];
      const auto overlaps = [&](const record::external& other) {
        return &other != &one && other.tensor.is_alias_of(one.tensor);
      };
      if (written[i] && (one.learns || std::ranges::any_of(pending.externals, overlaps))) {
        obstacle = "it writes to a weight, or to a tensor that shares its memory";
      }
    }
  }

  void find_numbers(scripted_call& call, c10::ArrayRef<c10::IValue> given, std::size_t first) {
    const c10::FunctionSchema& schema = call.op.schema();
    std::string_view own;  // the name of the argument that each member may have its own of
    if (is_among(schema, "dropout dropout_")) call.way = rule::dropout, own = "p";
    if (record::cell_of(call.op)) call.way = rule::recurrent, own = "dropout";
    if (is_among(schema, "scaled_dot_product_attention"))
      call.way = rule::attention, own = "dropout_p";
    if (is_among(schema, "cross_entropy_loss")) call.way = rule::cross_entropy;
    if (is_among(schema, "embedding")) call.way = rule::embedding;
    if (is_among(schema, "add sub rsub mul div") && schema.overload_name() == "Scalar" &&
        given[1].isDouble() && given[0].toTensor().scalar_type() == at::kFloat) {
      call.way = rule::arithmetic, own = "other";
    }
    for (std::size_t i = 0; i != given.size(); ++i) {
      if (!record::may_vary(schema, given, i)) continue;
      const bool lifts = schema.arguments()[i].name() == own;
      if (lifts) call.lifted = lifted.size();
      (lifts ? lifted : shared).push_back({calls.size() - 1, i, first + i});
    }
  }
};

}  // namespace drover::detail::stacks
