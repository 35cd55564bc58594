#pragma once

// Watches a loss function's calls, and compares them with those of earlier steps.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/function.h>
#include <torch/library.h>
#include <torch/types.h>

#include <drover/model/detail/recurrent/kernel_choice.hpp>
#include <drover/os/text.hpp>
#include <drover/os/this_process.hpp>
#include <drover/torch/detail/process_state.hpp>
#include <drover/train/detail/record/call_key.hpp>
#include <drover/train/detail/record/pending_calls.hpp>
#include <drover/train/detail/record/probe.hpp>

namespace drover::detail::record {

/// Puts off each call, and hands back placeholders. If the function then does anything that a
/// replay could get wrong, it *gives up*: the pending calls run on LibTorch, and so does all that
/// follows.
///
/// For a program on the CPU, a call that depends on nothing that learns runs at once, and numbers
/// and the addresses of tensors may change. A stack differs only in that it puts off nearly
/// every call. A CUDA graph has all numbers and addresses built in.
class DROVER_VISIBLE recorder final : public deferrer {
 public:
  using treatments = treatment (*)(const c10::FunctionSchema&);

  struct outcome {
    Tensor result;
    call_node* end;  ///< of this sequence of calls; null if it gave up
  };

  /// Without `of`, it is for a graph. With a device, it is for a `stack` there.
  explicit recorder(treatments of = nullptr, std::optional<at::Device> stack = {})
      : treatment_of_(of), stack_(stack) {}
  recorder(const recorder&) = delete;
  recorder& operator=(const recorder&) = delete;
  ~recorder() = default;

  /// Calls `function`. Unless it gave up, the result is a placeholder, and `done` must follow.
  outcome defer(c10::function_ref<Tensor()> function) { return watch(function, state::deferring); }

  /// The same with each call run at once, which is how a sequence for a graph is first learnt.
  outcome follow(c10::function_ref<Tensor()> function) { return watch(function, state::following); }

  [[nodiscard]] const pending_calls& pending() const noexcept { return pending_; }
  /// Why it last gave up.
  [[nodiscard]] const std::string& reason() const noexcept { return reason_; }
  /// The first operator that it followed with a tensor on the CPU; null if there was none.
  [[nodiscard]] const c10::FunctionSchema* on_host() const noexcept { return on_host_; }

  void give_up(const char* why) override {
    const state before = std::exchange(state_, state::idle);
    if (before == state::idle) return;
    reason_ = why;
    recurrent::deferred_calls().is_on = false;
    const auto forget = c10::make_scope_exit([this] { done(); });
    if (before != state::deferring) return;
    pending_.make_real();
  }

  void done() noexcept {
    state_ = state::idle;
    pending_.clear();
    written_.clear();
    key_.forget_followed();
  }

 private:
  enum class state : std::uint8_t { idle, deferring, following };
  using stack_type = torch::jit::Stack;

  static constexpr std::size_t most_calls = 8192;
  static constexpr const char* touched = "it has a hook, a backward function or a leaf of its own";
  static constexpr const char* changed = "it changes or freezes a tensor that it has used";

  struct DROVER_VISIBLE interception {
    interception() {
      library.fallback(torch::CppFunction::makeFromBoxedFunction<intercept>());
      // A backward pass inside the function makes no call before it reads autograd's graph.
      static torch::autograd::Engine& engine = torch::autograd::Engine::get_default_engine();
      torch::autograd::set_default_engine_stub([]() -> torch::autograd::Engine& {
        if (active() != nullptr && !c10::impl::tls_is_dispatch_key_excluded(watching)) {
          active()->give_up("it takes a gradient, or has a backward function of its own");
        }
        return engine;
      });
    }
    torch::Library library{torch::Library::IMPL, "_", watching, __FILE__, __LINE__};
  };

  DROVER_VISIBLE static recorder*& active() noexcept {
    thread_local recorder* current = nullptr;
    return current;
  }

  outcome watch(c10::function_ref<Tensor()> function, state how) {
    process_wide<interception>();
    if (active() != nullptr) active()->give_up("it runs another step");
    at_ = &tree_.root();
    on_host_ = nullptr;
    state_ = how;
    Tensor result;
    try {
      const c10::impl::IncludeDispatchKeyGuard intercepted(watching);
      const auto stop = c10::make_scope_exit([outer = std::exchange(active(), this)] {
        active() = outer;
        recurrent::deferred_calls() = {};
      });
      recurrent::deferred_calls() = {.is_on = true};
      result = function();
    } catch (...) {
      give_up("it threw");
      throw;
    }
    if (state_ == state::deferring) require_untouched(result);
    if (state_ == state::idle) return {std::move(result), nullptr};
    key_.set(result);
    call_node* const end = at_->follower(key_.numbers);
    return {std::move(result), end != nullptr ? end : &tree_.add_end(*at_, key_.numbers)};
  }

  /// What no call shows: results that are kept, and what the program has added to autograd's graph.
  void require_untouched(const Tensor& returned) {
    if (!returned.defined() || placeholder::in(returned) == nullptr) {
      return give_up("its result is not from a layer or a weight");
    }
    for (const pending_call& call : pending_.calls) {
      for (const result_form& each : call.node->results) {
        if (each.is_that_argument) continue;
        const auto& stand_in = *static_cast<placeholder*>(each.stand_in.unsafeGetTensorImpl());
        if (stand_in.is_touched()) return give_up(touched);
        if (each.stand_in.use_count() > stand_in.uses + (each.stand_in.is_same(returned) ? 2 : 1)) {
          return give_up(concat("it keeps a result of ", call.op.schema().name()).c_str());
        }
      }
    }
    require_plain_externals();
  }

  void require_plain_externals() {
    for (const external& each : pending_.externals) {
      if (pending_.externals.has_changed(each)) return give_up(changed);
      const auto* const meta = torch::autograd::impl::get_autograd_meta(each.tensor);
      if (meta == nullptr) continue;
      if (meta->grad_fn_) return give_up("it takes a result that was computed outside of it");
      const auto accumulator = meta->grad_accumulator_.lock();
      if (!meta->hooks_.empty() || meta->post_acc_grad_hooks_ ||
          (accumulator && placeholder::has_hooks(*accumulator))) {
        return give_up("a weight has a hook");
      }
    }
  }

  /// Calls that operators make themselves are not seen.
  static void intercept(const c10::OperatorHandle& op, stack_type* stack) {
    const c10::impl::ExcludeDispatchKeyGuard inside(watching);
    recorder* const self = active();
    const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
    bool& owes_kernel = recurrent::deferred_calls().owes_kernel;
    const bool on_gpu = arguments.size() == recurrent::argument::count && arguments[0].isTensor() &&
                        arguments[0].toTensor().is_cuda();
    const std::optional<recurrent::cell> kernel =
        owes_kernel || on_gpu ? cell_of(op) : std::nullopt;
    owes_kernel = owes_kernel && !kernel;
    if (self == nullptr) {  // another thread, which may have been handed a placeholder
      for_each_tensor(arguments, [](const Tensor& each) { static_cast<void>(each.has_storage()); });
    } else if (is_query(op.schema())) {
      return op.callBoxed(stack);
    } else if (self->stack_ && is_self_attention(op.schema(), arguments)) {
      torch::jit::drop(*stack, 2);
      return torch::jit::push(*stack, true);
    } else if (self->state_ == state::following) {
      return self->run_and_note(op, kernel, *stack);
    } else if (self->state_ == state::deferring && self->put_off(op, kernel, *stack)) {
      return;
    }
    invoke(op, kernel, *stack);
  }

  /// LibTorch's attention asks the GPU whether its query equals its key, even if they are one
  /// tensor.
  static bool is_self_attention(const c10::FunctionSchema& schema,
                                c10::ArrayRef<c10::IValue> arguments) {
    return arguments.size() == 2 && schema.name() == "aten::equal" &&
           arguments[0].toTensor().dim() == 3 &&
           arguments[0].toTensor().is_same(arguments[1].toTensor());
  }

  /// Returns false if the call is to run now.
  bool put_off(const c10::OperatorHandle& op, std::optional<recurrent::cell> kernel,
               stack_type& stack) {
    const c10::FunctionSchema& schema = op.schema();
    const std::span arguments = std::span(stack).last(schema.arguments().size());
    const c10::ArrayRef<c10::IValue> given(arguments.data(), arguments.size());
    const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
    const bool gradients =
        c10::GradMode::is_enabled() && !keys.excluded_.has(c10::DispatchKey::AutogradFunctionality);
    treatment how = treatment::known;
    if (treatment_of_ != nullptr) {
      const auto [found, is_new] = treatments_.try_emplace(&schema);
      if (is_new) found->second = treatment_of_(schema);
      how = found->second;
      if (runs_now(schema, how, arguments, gradients)) return false;
    }
    key_.set(schema, given);
    if (key_.takes_changed) give_up(changed);
    for (const Tensor* const each : key_.given) {
      placeholder* const stand_in = placeholder::in(*each);
      if (stand_in != nullptr && stand_in->is_touched()) give_up(touched);
      if (stand_in != nullptr) ++stand_in->uses;
    }
    if (state_ == state::idle) return false;
    call_node* node = at_->follower(key_.numbers);
    if (node == nullptr) node = learn(op, given, how);
    if (node != nullptr && how == treatment::embedding && has_bad_index(given))
      give_up("an index is out of range");
    if (state_ == state::idle) return false;

    pending_.calls.push_back({op, kernel, node, pending_.arguments.size(), pending_.results.size(),
                              keys, gradients, at::autocast::get_autocast_dtype(at::kCUDA)});
    if (node->draws && !stack_) pending_.draw_noise();
    hand_out(*(at_ = node), stack, arguments.size());
    return true;
  }

  /// Whether a call needs no result that is pending. Gives up if its order among them matters.
  bool runs_now(const c10::FunctionSchema& schema, treatment how, std::span<c10::IValue> arguments,
                bool gradients) {
    if (how == treatment::shape_only) {
      const Tensor& like = arguments[0].toTensor();
      if (placeholder::in(like) != nullptr)
        arguments[0] = at::empty_strided(like.sizes(), like.strides(), like.options());
      return true;
    }
    const c10::ArrayRef<c10::IValue> given(arguments.data(), arguments.size());
    bool depends = how == treatment::layer || how == treatment::embedding;
    bool borrows = false;
    for_each_tensor(given, [&](const Tensor& each) {
      const bool pending = placeholder::in(each) != nullptr;
      depends = depends || pending || (gradients && each.requires_grad());
      borrows = borrows || (!pending && is_borrowed(each));
    });
    const bool writes = how == treatment::batch_norm ||
                        (!depends && (how == treatment::set_data || schema.is_mutable()));
    if (!writes && !borrows && written_.empty()) return !depends;
    for (std::size_t i = 0; i != arguments.size() && state_ != state::idle; ++i) {
      const bool written = writes_to(schema, given, how, i);
      for_each_tensor(given.slice(i, 1),
                      [&](const Tensor& each) { keep_order(schema, each, written, depends); });
      if (borrows && depends && !written && state_ != state::idle)
        arguments[i] = with_tensors(given.slice(i, 1), [this](const Tensor& each) {
                         return owned(each);
                       }).front();
    }
    return !depends || state_ == state::idle;
  }

  /// For one argument of a call, which may be `written` to, now or `later`.
  void keep_order(const c10::FunctionSchema& schema, const Tensor& given, bool written,
                  bool later) {
    if (placeholder::in(given) != nullptr || !given.has_storage()) return;
    const c10::StorageImpl* const memory = given.storage().unsafeGetStorageImpl();
    if (later && written) return written_.push_back(memory);
    const auto shares = [&](const external& read) { return given.is_alias_of(read.tensor); };
    if (std::ranges::count(written_, memory) > 0 ||
        (written && std::ranges::any_of(pending_.externals, shares))) {
      give_up(concat(schema.name(), " needs an earlier call to have run").c_str());
    }
  }

  Tensor owned(const Tensor& given) {
    if (placeholder::in(given) != nullptr || !is_borrowed(given)) return given;
    if (given.numel() <= 1 << 20) return given.clone();
    give_up("it takes a large tensor that does not own its memory");
    return given;
  }

  /// From `from_blob` with no deleter. Its memory may be gone before the function returns.
  static bool is_borrowed(const Tensor& tensor) {
    return tensor.has_storage() && tensor.storage().data_ptr().get_context() == nullptr &&
           !tensor.requires_grad();
  }

  /// Replaces the arguments with placeholders.
  void hand_out(call_node& node, stack_type& stack, std::size_t arguments) {
    const std::size_t call = pending_.calls.size() - 1;
    for (result_form& each : node.results) {
      if (!each.is_that_argument && !each.stand_in.defined()) {
        const c10::InferenceMode normal(false);
        each.stand_in =
            at::detail::make_tensor<placeholder>(each.form, static_cast<deferrer&>(*this));
        node.is_factory =
            key_.given.empty() || pending_.calls[call].op.schema().name().ends_with("_like");
      }
      const Tensor& result = each.is_that_argument ? *key_.given[*each.shares_with] : each.stand_in;
      pending_.results.push_back(result.unsafeGetTensorImpl());
      placeholder* const stand_in = placeholder::in(result);
      if (stand_in == nullptr) continue;
      if (!each.is_that_argument) {
        stand_in->number = pending_.placeholders++;
        stand_in->uses = 0;
        stand_in->awaits_copy = node.is_factory;
      }
      stand_in->last_writer = call;
      stand_in->set_learns(result, each.form.learns);
    }
    for (std::size_t i = stack.size() - arguments; i != stack.size(); ++i) {
      pending_.arguments.push_back(std::move(stack[i]));
    }
    torch::jit::drop(stack, arguments);
    std::size_t index = 0;
    const auto next = [&](const Tensor&) {
      return pending_.result_of(pending_.calls[call], index++);
    };
    if (node.returns.empty() && !node.results.empty()) stack.emplace_back(next({}));
    for (c10::IValue& each : with_tensors(node.returns, next)) stack.push_back(std::move(each));
  }

  /// For a call that is new at this place. Null if it has given up instead.
  call_node* learn(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
                   treatment how) {
    std::string why = treatment_of_ == nullptr ? "its calls have changed"
                                               : obstacle_to(op.schema(), arguments, how, stack_);
    if (pending_.calls.size() == most_calls) why = concat("it makes over ", most_calls, " calls");
    if (why.empty()) {
      const kept_generators undrawn(stack_.has_value());
      if (std::optional<call_node> node = probe(op, arguments, how)) {
        node->key = key_.numbers;
        return &tree_.add(*at_, *std::move(node));
      }
      why = concat("it calls ", op.schema().name(), " in a way that is not supported");
    }
    give_up(why.c_str());
    return nullptr;
  }

  void run_and_note(const c10::OperatorHandle& op, std::optional<recurrent::cell> kernel,
                    stack_type& stack) {
    const c10::FunctionSchema& schema = op.schema();
    key_.set(schema, torch::jit::last(stack, schema.arguments().size()));
    std::vector<Tensor> given;
    given.reserve(key_.given.size());
    for (const Tensor* const each : key_.given) given.push_back(*each);
    invoke(op, kernel, stack);
    const auto returned = torch::jit::last(stack, schema.returns().size());
    call_node node{.key = key_.numbers};
    const auto on_host = [](const Tensor& each) { return each.is_cpu() && each.numel() != 0; };
    if (on_host_ == nullptr && std::ranges::any_of(given, on_host)) on_host_ = &schema;
    for_each_tensor(returned, [&](const Tensor& each) {
      if (on_host_ == nullptr && on_host(each)) on_host_ = &schema;
      if (std::ranges::any_of(given, [&](const Tensor& old) { return old.is_same(each); })) return;
      key_.follow(each);
    });
    const bool reshapes = op.hasTag(at::Tag::inplace_view) ||
                          std::ranges::any_of(schema.arguments(), &c10::Argument::is_out);
    if (reshapes || !node.describe(returned, given)) {
      return give_up(concat("it calls ", schema.name()).c_str());
    }
    call_node* const known = at_->follower(key_.numbers);
    at_ = known != nullptr ? known : &tree_.add(*at_, std::move(node));
  }

  treatments treatment_of_;
  std::optional<at::Device> stack_;
  std::unordered_map<const c10::FunctionSchema*, treatment> treatments_;
  call_tree tree_;
  std::string reason_;

  // Of the step in hand.
  state state_ = state::idle;
  call_node* at_ = nullptr;
  pending_calls pending_;
  std::vector<const c10::StorageImpl*> written_;  // by pending calls
  const c10::FunctionSchema* on_host_ = nullptr;
  call_key key_{pending_.externals, treatment_of_ == nullptr};
};

}  // namespace drover::detail::record
