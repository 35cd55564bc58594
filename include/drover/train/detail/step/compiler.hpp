#pragma once

// Runs a function of tensors as a program where it can, and otherwise leaves it to LibTorch.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <torch/csrc/autograd/anomaly_mode.h>

#include <drover/kernels/forms.hpp>
#include <drover/train/detail/lower/compiled_calls.hpp>
#include <drover/train/detail/step/stepper.hpp>

namespace drover::detail::steps {

inline void mix(std::uint64_t& hash, std::int64_t number) {
  hash = (hash * 1'000'003) + static_cast<std::uint64_t>(number);
}

/// Keeps a function that cannot be replayed, or that never repeats itself, from wasting time.
class attempt_policy {
 public:
  /// Whether this step is to be watched.
  [[nodiscard]] bool is_due(at::TensorList batch) {
    state.age = (state.age + 1) % oldest;
    if (state.age == 0) state.sequences.clear();
    if (state.rests.empty()) return true;
    const auto found = std::ranges::find(state.rests, shape_of(batch), &rest::shape);
    return found == state.rests.end() ||
           std::exchange(found->left, std::max(found->left - 1, 0)) == 0;
  }

  /// After each failure, batches of that shape are left unwatched for twice as long.
  void note(at::TensorList batch, bool replayed) {
    std::vector<rest>& all = state.rests;
    if (replayed && all.empty()) return;
    const std::uint64_t shape = shape_of(batch);
    const auto found = std::ranges::find(all, shape, &rest::shape);
    const int length = found == all.end() ? 0 : std::min((2 * found->length) + 1, longest);
    std::erase_if(all, [&](const rest& each) { return each.shape == shape; });
    if (replayed) return;
    if (all.size() == most_shapes) all.erase(all.begin());
    all.push_back({.shape = shape, .length = length, .left = length});
  }

  /// Throws `refusal` unless these calls are among the first few kinds.
  void admit(std::uint64_t sequence) {
    if (std::ranges::find(state.sequences, sequence) != state.sequences.end()) return;
    if (state.sequences.size() == most_sequences)
      lower::refuse("its calls have had over ", most_sequences, " forms");
    state.sequences.push_back(sequence);
  }

  attempts state;

 private:
  static constexpr int longest = 255;
  static constexpr int oldest = 1 << 14;
  static constexpr std::size_t most_shapes = 1024;
  static constexpr std::size_t most_sequences = 128;

  static std::uint64_t shape_of(at::TensorList batch) {
    std::uint64_t hash = 0;
    for (const at::Tensor& each : batch) {
      if (!each.defined() || each.is_nested()) continue;
      for (const std::int64_t size : each.sizes()) mix(hash, size);
    }
    return hash;
  }
};

inline std::string on_libtorch(const std::string& why) {
  return "It runs on LibTorch, because " + (why.empty() ? "it could not be compiled before" : why) +
         '.';
}

class compiler {
 public:
  struct outcome {
    at::Tensor result;
    bool compiled;
  };

  /// With `gradient`, a program also adds that times the result's gradients to the weights'. Which
  /// way it goes depends on the calls alone, and not on which programs it has made so far.
  outcome run(c10::function_ref<at::Tensor()> function, at::TensorList batch,
              std::optional<double> gradient) {
    compiled_ = false;
    if (!policy.is_due(batch)) return {function(), false};
    outcome made = attempt(function, gradient);
    policy.note(batch, compiled_ = made.compiled);
    return made;
  }

  [[nodiscard]] std::string describe() const {
    return compiled_ ? concat("It is compiled, for ", kernels::chosen_program_form()->name, '.')
                     : on_libtorch(reason_);
  }

  attempt_policy policy;

 private:
  /// For one sequence of calls. They differ in the numbers that are built in.
  struct programs {
    std::uint64_t hash = 0;
    std::list<lower::compiled_calls> alike{};
  };

  static constexpr std::size_t most_alike = 4;

  outcome attempt(c10::function_ref<at::Tensor()> function, std::optional<double> gradient) {
    const kernels::program_form* const form = kernels::chosen_program_form();
    if (form == nullptr || torch::autograd::AnomalyMode::is_enabled()) {
      reason_ = form == nullptr ? "Clang built it without optimisation" : "anomaly detection is on";
      return {function(), false};
    }
    auto [result, end] = recorder_.defer(function);
    if (end != nullptr) {
      try {
        if (gradient && !result.requires_grad()) lower::refuse("nothing in it learns");
        at::Tensor computed =
            program_at(*end, result, gradient, *form).run(recorder_.pending(), memory_);
        if (!computed.defined())
          lower::refuse("an input or a number is out of range, or a gradient is sparse");
        recorder_.done();
        return {std::move(computed), true};
      } catch (const lower::refusal& refused) {
        recorder_.give_up(refused.why.c_str());
      } catch (const c10::Error& e) {
        recorder_.give_up(e.what_without_backtrace());
      } catch (...) {
        recorder_.give_up("it threw");
        throw;
      }
    }
    reason_ = recorder_.reason();
    return {std::move(result), false};
  }

  /// It is the same in every process, and the same for all steps that reach one end of the tree.
  static std::uint64_t hash_of(const record::pending_calls& pending) {
    std::uint64_t hash = 0;
    for (const record::pending_call& call : pending.calls) {
      for (const char letter : call.op.schema().name()) mix(hash, letter);
      for (const record::result_form& result : call.node->results) {
        for (const std::int64_t size : result.form.sizes) mix(hash, size);
        mix(hash, result.form.offset);
      }
    }
    return hash;
  }

  lower::compiled_calls& program_at(record::call_node& end, const at::Tensor& result,
                                    std::optional<double> gradient,
                                    const kernels::program_form& form) {
    if (!end.made) end.made = std::make_shared<programs>(programs{hash_of(recorder_.pending())});
    auto& [hash, alike] = *static_cast<programs*>(end.made.get());
    policy.admit(hash);
    for (lower::compiled_calls& each : alike) {
      if (each.suits(recorder_.pending())) return each;
    }
    if (alike.size() == most_alike) alike.pop_front();
    return alike.emplace_back(recorder_.pending(), result, gradient, form);
  }

  record::recorder recorder_{lower::treatment_of};
  lower::workspace memory_;
  std::string reason_;
  bool compiled_ = false;
};

}  // namespace drover::detail::steps
