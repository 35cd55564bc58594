#pragma once

// Lowers a sequence of pending calls to a program, and runs that on later ones.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <optional>
#include <ranges>
#include <set>
#include <utility>
#include <vector>

#include <ATen/EmptyTensor.h>

#include <drover/train/detail/lower/operators.hpp>

namespace drover::detail::lower {

using record::pending_calls;

/// What all the programs of one step share, since none keeps anything from one step to the next.
struct workspace {
  Tensor rows;
  std::vector<Tensor> gradients;  ///< by external, to be used again if nothing else holds them
};

class compiled_calls final : sources {
 public:
  /// With `gradient`, which is that of the result, it has a backward pass. Throws `refusal`.
  compiled_calls(const pending_calls& calls, const Tensor& result, std::optional<double> gradient,
                 const kernels::program_form& form) {
    const at::AutoDispatchBelowADInplaceOrView plain;
    lowering_.emplace(calls, tape(program_, form));
    for (const record::external& each : calls.externals)
      add_external(each.tensor, gradient && each.tensor.requires_grad());
    lowering_->values.resize(calls.placeholders);
    for (const record::pending_call& each : calls.calls) lower(each);
    if (result.scalar_type() != at::kFloat) refuse("its result is not in float32");
    result_ = copied_to_slot(of_tensor(result));
    if (gradient && result_.slot_learns) {
      seed_ = static_cast<float>(*gradient);
      result_.home->gradient = &seed_;
      result_.home->has_gradient = true;
    }
    if (gradient) find_learners(result);
    lowering_->on.finish();
    for (std::size_t i = 0; i != externals_.size(); ++i) {
      if (externals_[i]->has_gradient && std::ranges::count(learners_, i) == 0)
        refuse("autograd would skip a part of it");
    }
    lowering_.reset();
  }
  compiled_calls(const compiled_calls&) = delete;
  compiled_calls& operator=(const compiled_calls&) = delete;
  ~compiled_calls() = default;

  /// Whether these calls, which the recorder found the same, also have the numbers that are built
  /// in.
  [[nodiscard]] bool suits(const pending_calls& calls) const {
    return std::ranges::all_of(
        fixed_, [&](const auto& each) { return number_in(calls, each.first) == each.second; });
  }

  /// Returns the result, and adds to the weights' gradients. Undefined, with nothing changed, if an
  /// input is out of range, a number is denormal, or a gradient is laid out unlike its weight.
  Tensor run(const pending_calls& calls, workspace& shared) {
    for (const std::size_t i : learners_) {
      const Tensor& weight = calls.externals[i].tensor;
      if (weight.grad().defined() && !is_like(weight.grad(), weight)) return {};
    }
    for (std::size_t i = 0; i != externals_.size(); ++i)
      externals_[i]->set(calls.externals[i].tensor);
    const auto let_go = c10::make_scope_exit([&] {
      for (slot* const each : externals_) each->tensor.reset();
      for (const std::size_t i : learners_) externals_[i]->gradient_tensor.reset();
    });
    for (auto& [argument, number] : numbers_) {
      number = static_cast<float>(number_in(calls, argument));
      if (std::fpclassify(number) == FP_SUBNORMAL) return {};
    }
    for (auto& [number, keys] : noises_)
      keys = const_cast<std::uint32_t*>(calls.calls[number].noise.data());
    if (!shared.rows.defined() || shared.rows.numel() < program_.floats()) {
      shared.rows = at::empty({program_.floats()}, at::kFloat);
    }
    auto* const memory = shared.rows.mutable_data_ptr<float>();

    const at::AutoDispatchBelowADInplaceOrView plain;
    if (!program_.forward(memory)) return {};
    if (shared.gradients.size() < externals_.size()) shared.gradients.resize(externals_.size());
    for (const std::size_t i : learners_) {
      externals_[i]->set_gradient(gradient_of(externals_[i]->tensor, shared.gradients[i]));
    }
    program_.backward(memory);
    Tensor result(at::detail::empty_cpu(result_.sizes, at::kFloat));
    std::memcpy(result.mutable_data_ptr(), result_.home->data, result.nbytes());
    return result;
  }

 private:
  /// What an earlier call has made. Another that writes in place makes its other views stale.
  struct known {
    std::optional<value> made;
    const char* maker = "";
    std::optional<std::size_t>
        memory;                  ///< the placeholder that it is a view of; none for an external's
    std::size_t writes = 0;      ///< to that memory, as this value has seen them
    std::size_t all_writes = 0;  ///< to its own memory
  };

  struct lowering {
    lowering(const pending_calls& all, tape to) : calls(&all), on(std::move(to)) {}
    const pending_calls* calls;
    tape on;
    std::vector<value> externals;
    std::vector<known> values;  // by placeholder
    std::size_t call_number = 0;
    std::int64_t noise_used = 0;  // by that call
  };

  static double number_in(const pending_calls& calls, std::size_t argument) {
    const c10::IValue& number = calls.arguments[argument];
    return number.isDouble() ? number.toDouble() : number.toScalar().toDouble();
  }

  static bool is_like(const Tensor& gradient, const Tensor& weight) {
    return gradient.layout() == at::kStrided && gradient.scalar_type() == at::kFloat &&
           gradient.sizes() == weight.sizes() && gradient.strides() == weight.strides();
  }

  /// The weight's gradient, which starts as zeros if it has none.
  static const Tensor& gradient_of(const Tensor& weight, Tensor& spare) {
    Tensor& gradient = weight.mutable_grad();
    if (gradient.defined()) return gradient;
    if (!spare.defined() || spare.use_count() > 1 || spare.storage().use_count() > 1 ||
        !is_like(spare, weight)) {
      spare = at::empty_strided(weight.sizes(), weight.strides(), at::kFloat);
    }
    std::memset(spare.mutable_data_ptr(), 0, spare.nbytes());
    return gradient = spare;
  }

  void add_external(const Tensor& tensor, bool learning) {
    if (learning &&
        (tensor.scalar_type() != at::kFloat || !tensor.is_non_overlapping_and_dense())) {
      refuse("a weight is not in float32, or has gaps");
    }
    slot* const home = externals_.emplace_back(&program_.new_slot());
    home->type = tensor.scalar_type();
    lowering_->externals.push_back({.on = &lowering_->on,
                                    .sizes = extents(tensor.sizes()),
                                    .sampled = !tensor.requires_grad() && tensor.dim() > 0,
                                    .home = home,
                                    .strides = extents(tensor.strides()),
                                    .slot_learns = learning});
  }

  void lower(const record::pending_call& next) {
    const pending_calls& calls = *lowering_->calls;
    lowering_->call_number = static_cast<std::size_t>(&next - calls.calls.data());
    lowering_->noise_used = 0;
    const call one(calls, next, lowering_->on, *this);
    const std::vector<record::result_form>& forms = next.node->results;
    const bool writes = next.op.schema().is_mutable();
    if (forms.empty()) one.unsupported();
    if (!writes && forms.size() == 1 && forms.front().is_that_argument) return;
    std::vector<const record::placeholder*> given;
    record::for_each_tensor(one.arguments(), [&](const Tensor& each) {
      given.push_back(record::placeholder::in(each));
    });
    const std::vector<value> made = code_for(next.op.schema())(one).all;
    for (std::size_t i = 0; i != forms.size(); ++i) {
      const record::placeholder* const result = record::placeholder::in(calls.result_of(next, i));
      if (result == nullptr || (!writes && forms[i].is_that_argument)) continue;
      known& entry = lowering_->values[result->number];
      entry.maker = next.op.schema().name().c_str();
      note_memory(next, forms[i], result->number,
                  forms[i].shares_with ? given[*forms[i].shares_with] : nullptr);
      entry.made.reset();
      if (i < made.size() && is_held(forms[i].form, one)) {
        entry.made =
            made[i].sizes == forms[i].form.sizes ? made[i] : reshaped(made[i], forms[i].form.sizes);
      }
    }
  }

  /// For the placeholder `number`, which may have the memory of `source`.
  void note_memory(const record::pending_call& by, const record::result_form& result,
                   std::size_t number, const record::placeholder* source) {
    known& entry = lowering_->values[number];
    if (by.op.schema().is_mutable()) {
      // To write through a view would change what its base is, in the program and for autograd.
      if (entry.memory != number || (!by.gradients && result.form.learns))
        refuse(entry.maker, " writes into a view, or under no_grad");
      entry.writes = ++entry.all_writes;
    } else if (result.shares_with) {
      if (source != nullptr) entry.memory = lowering_->values[source->number].memory;
      if (entry.memory) entry.writes = lowering_->values[*entry.memory].all_writes;
    } else {
      entry.memory = number;
    }
  }

  /// Rows hold floats, and conditions as 0 or 1.
  static bool is_held(const record::outline& result, const call& by) {
    if (result.type != at::kBool) return result.type == at::kFloat && result.device.is_cpu();
    const lowering_code code = code_for(by.op().schema());
    const std::string_view name = by.op().schema().name();
    return code == rearrange || code == reshape ||
           std::ranges::count(split("lt le gt ge eq ne", " "), name.substr(6)) > 0;
  }

  /// Those that autograd would give a gradient, if only of zeros.
  void find_learners(const Tensor& result) {
    const pending_calls& calls = *lowering_->calls;
    std::set<const c10::TensorImpl*> reached{result.unsafeGetTensorImpl()};
    for (const record::pending_call& each : calls.calls | std::views::reverse) {
      const lowering_code code = code_for(each.op.schema());
      const bool first_only = code == rearrange || code == reshape || code == convert;
      const bool each_its_own = each.op.schema().name() == "aten::broadcast_tensors";
      for (std::size_t i = 0; i != each.node->results.size(); ++i) {
        if (!each.node->results[i].form.learns ||
            !reached.contains(calls.results[each.first_result + i]))
          continue;
        std::size_t number = 0;
        record::for_each_tensor(
            calls.arguments_of(each).slice(0, first_only ? 1 : each.op.schema().arguments().size()),
            [&](const Tensor& given) {
              if (number++ == i || !each_its_own) reached.insert(given.unsafeGetTensorImpl());
            });
        if (!each_its_own) break;
      }
    }
    for (std::size_t i = 0; i != calls.externals.size(); ++i) {
      const Tensor& each = calls.externals[i].tensor;
      if (each.requires_grad() && reached.contains(each.unsafeGetTensorImpl()))
        learners_.push_back(i);
    }
  }

  // NOLINTBEGIN(misc-override-with-different-visibility): they are for `call`
  value of_tensor(const Tensor& given) override {
    const record::placeholder* const stand_in = record::placeholder::in(given);
    if (stand_in == nullptr) return lowering_->externals[lowering_->calls->externals.find(given)];
    const known& entry = lowering_->values[stand_in->number];
    if (!entry.made) refuse("it uses a result of ", entry.maker, " that is not in float32");
    if (entry.memory && entry.writes != lowering_->values[*entry.memory].all_writes) {
      refuse("it uses a view of a tensor that it has since changed in place");
    }
    return *entry.made;
  }

  value of_number(std::size_t argument) override {
    slot& home = program_.new_slot();
    home.data = &numbers_.emplace_back(argument, 0).second;
    return {.on = &lowering_->on, .home = &home};
  }

  void fix_number(std::size_t argument) override {
    fixed_.emplace_back(argument, number_in(*lowering_->calls, argument));
  }

  numbers noise(std::int64_t elements, std::int64_t& start) override {
    start = std::exchange(lowering_->noise_used, lowering_->noise_used + elements);
    return {.base = &noises_.emplace_back(lowering_->call_number, nullptr).second};
  }
  // NOLINTEND(misc-override-with-different-visibility)

  program program_;
  std::optional<lowering> lowering_;  // only in the constructor
  value result_;
  float seed_ = 0;
  std::vector<slot*> externals_;
  std::vector<std::size_t> learners_;                  // among those
  std::deque<std::pair<std::size_t, float>> numbers_;  // by argument
  std::vector<std::pair<std::size_t, double>> fixed_;  // likewise
  std::deque<std::pair<std::size_t, void*>> noises_;   // by call
};

}  // namespace drover::detail::lower
