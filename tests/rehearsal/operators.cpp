// Replaces each CUDA kernel of LibTorch with one that queues the CPU's kernel on the current
// stream. Like a real launch, what is queued holds addresses and sizes, and keeps no tensor alive.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/ops/copy_native.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/from_blob.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include "simulator/kernel.hpp"

namespace {

using at::Tensor;
using values = std::vector<c10::IValue>;

/// `all` with each defined tensor `t`, alone or in a list, replaced by `change(t, its position)`.
template <class Change>
values map_tensors(values all, Change change) {
  for (std::size_t position = 0; position != all.size(); ++position) {
    const auto changed = [&](const c10::IValue& value) -> c10::IValue {
      if (!value.isTensor() || !value.toTensor().defined()) return value;
      return change(value.toTensor(), position);
    };
    c10::IValue& value = all[position];
    if (value.isTensorList() || value.isOptionalTensorList()) {
      const c10::impl::GenericList list = value.toList().copy();
      for (std::size_t i = 0; i != list.size(); ++i) list.set(i, changed(list.get(i)));
      value = list;
    } else {
      value = changed(value);
    }
  }
  return all;
}

/// With the position of the value that each is in.
std::vector<std::pair<Tensor, std::size_t>> tensors_in(const values& all) {
  std::vector<std::pair<Tensor, std::size_t>> found;
  map_tensors(all,
              [&](const Tensor& t, std::size_t at) { return found.emplace_back(t, at).first; });
  return found;
}

/// The same memory as a tensor on the CPU. One that is there already is passed by value.
Tensor on_host(const Tensor& t, std::size_t /*position*/ = 0) {
  if (t.is_cpu()) return t.unsafeGetTensorImpl()->is_wrapped_number() ? t : t.clone();
  const auto options = at::dtype(t.scalar_type());
  if (t.numel() == 0) return at::empty_strided(t.sizes(), t.strides(), options);
  return at::from_blob(t.data_ptr(), t.sizes(), t.strides(), options);
}

Tensor zeros_on_host(const Tensor& t, std::size_t /*position*/) {
  if (t.is_cpu()) return t;
  return at::empty_strided(t.sizes(), t.strides(), at::dtype(t.scalar_type())).zero_();
}

/// A seed for the CPU's generator. In a graph, the state is read from the device at each replay.
std::uint64_t seed_from(const at::PhiloxCudaState& state) {
  constexpr std::uint64_t odd = 0x9e3779b97f4a7c15;
  if (!state.captured_) return state.seed_.val + (odd * state.offset_.val);
  const auto offset = static_cast<std::uint64_t>(*state.offset_.ptr) + state.offset_intragraph_;
  return static_cast<std::uint64_t>(*state.seed_.ptr) + (odd * offset);
}

/// One call of an operator on CUDA tensors.
class call {
 public:
  call(const c10::OperatorHandle& op, values arguments)
      : op_(op), arguments_(std::move(arguments)) {
    require_one_device();
    if (op.hasTag(at::Tag::nondeterministic_seeded)) draw_from_generator();
    if (is_any_of({"mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot"})) reserve_workspace();
  }

  /// A rehearsal on zeros gives the shapes of the results, so they can be returned before they are
  /// computed. If they depend on the data, or that fails, it waits for the stream, as CUDA's does.
  values run() {
    if (!depends_on_data()) {
      const values zeros = map_tensors(arguments_, zeros_on_host);
      std::optional<values> shapes;
      try {
        shapes = on_cpu(op_, zeros, random_ ? std::optional(at::PhiloxCudaState()) : std::nullopt);
      } catch (const c10::Error&) {
        // The real arguments will either do, or give the error again.
      }
      if (shapes) return queue(zeros, *shapes);
    }
    c10::cuda::getCurrentCUDAStream().synchronize();
    const values copies = map_tensors(arguments_, [&](const Tensor& t, std::size_t at) {
      return is_written(at) ? on_host(t).clone() : on_host(t);
    });
    return queue(copies, on_cpu(op_, copies, random_));
  }

 private:
  static values on_cpu(const c10::OperatorHandle& op, values stack,
                       const std::optional<at::PhiloxCudaState>& random) {
    const c10::impl::ExcludeDispatchKeyGuard plain(
        c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset);
    at::Generator generator = at::detail::getDefaultCPUGenerator();
    const Tensor before = random ? generator.get_state() : Tensor();
    if (random) generator.set_current_seed(seed_from(*random));
    const auto put_back = c10::make_scope_exit([&] {
      if (random) generator.set_state(before);
    });
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
    return stack;
  }

  /// `returned` is what the CPU's kernel made of `tried`, which stood in for the arguments.
  [[nodiscard]] values queue(const values& tried, const values& returned) const {
    const auto real = tensors_in(arguments_);
    const auto stand_ins = tensors_in(tried);
    for (std::size_t i = 0; i != real.size(); ++i) {
      const c10::IntArrayRef sizes = stand_ins[i].first.sizes();
      if (real[i].first.sizes() != sizes) real[i].first.resize_(sizes);  // an out= argument
    }
    std::vector<Tensor> targets;  // undefined for a result that is an argument
    values results = map_tensors(returned, [&](const Tensor& t, std::size_t /*at*/) {
      targets.emplace_back();
      for (std::size_t i = 0; i != real.size(); ++i) {
        if (is_written(real[i].second) && stand_ins[i].first.is_same(t)) return real[i].first;
      }
      const Tensor made = at::empty_strided(t.sizes(), t.strides(), t.options().device(at::kCUDA));
      targets.back() = on_host(made);
      return made;
    });

    simulator::kernel work;
    work.body = [op = op_, arguments = map_tensors(arguments_, on_host), random = random_,
                 targets] {
      // It runs on whichever thread waits for it, and must take nothing from that thread.
      const c10::impl::ForceDispatchKeyGuard afresh(c10::default_included_set,
                                                    c10::default_excluded_set);
      const at::NoGradGuard no_grad;
      const auto computed = tensors_in(on_cpu(op, arguments, random));
      for (std::size_t i = 0; i != targets.size(); ++i) {
        if (targets[i].defined())
          at::native::copy_(const_cast<Tensor&>(targets[i]), computed.at(i).first, false);
      }
    };
    for (const auto& all : {real, tensors_in(results)}) {
      for (const auto& [t, position] : all) {
        if (t.is_cuda() && t.numel() != 0) work.uses.push_back(t.const_data_ptr());
      }
    }
    C10_CUDA_CHECK(cudaSetDevice(0));  // as a real launch does, on a thread that is new to CUDA
    C10_CUDA_CHECK(
        static_cast<cudaError_t>(simulatorLaunch(c10::cuda::getCurrentCUDAStream(), &work)));
    return results;
  }

  [[nodiscard]] std::string_view name() const {
    return std::string_view(op_.schema().name()).substr(std::size("aten::") - 1);
  }

  [[nodiscard]] bool is_any_of(std::initializer_list<std::string_view> names) const {
    return std::ranges::count(names, name()) != 0;
  }

  [[nodiscard]] bool is_written(std::size_t position) const {
    const c10::AliasInfo* const alias = op_.schema().arguments()[position].alias_info();
    return alias != nullptr && alias->isWrite();
  }

  [[nodiscard]] bool depends_on_data() const {
    if (is_any_of({"index", "_index_put_impl_"})) {  // only with a mask
      return std::ranges::any_of(tensors_in(arguments_), [](const auto& each) {
        return each.second == 1 && each.first.scalar_type() == at::kBool;
      });
    }
    const auto is_number = [](const c10::Argument& result) {
      return result.type()->str().find("Tensor") == std::string::npos;
    };
    return op_.hasTag(at::Tag::dynamic_output_shape) ||
           op_.hasTag(at::Tag::data_dependent_output) ||
           std::ranges::any_of(op_.schema().returns(), is_number);
  }

  /// Some operators take a number as a tensor on the CPU, and indexing copies its indices.
  void require_one_device() {
    const bool takes_numbers = op_.hasTag(at::Tag::pointwise) || name().starts_with("_foreach") ||
                               name().starts_with("_fused") ||
                               is_any_of({"fill_", "masked_fill_", "_index_put_impl_"});
    arguments_ = map_tensors(arguments_, [&](const Tensor& t, std::size_t at) {
      if (t.is_cuda()) return t;
      if (at == 1 && is_any_of({"index", "_index_put_impl_"})) return t.to(at::kCUDA);
      TORCH_CHECK(takes_numbers && t.dim() == 0 && arguments_[at].isTensor() && !is_written(at),
                  "Expected all tensors to be on the same device, but got ",
                  op_.schema().arguments()[at].name(), " of ", name(),
                  " on cpu, different from other tensors on cuda:0");
      return t;
    });
  }

  void draw_from_generator() {
    at::Generator generator = at::cuda::detail::getDefaultCUDAGenerator();
    for (c10::IValue& each : arguments_) {
      if (each.isGenerator()) generator = std::exchange(each, {}).toGenerator();
    }
    const std::scoped_lock lock(generator.mutex());
    random_ = at::check_generator<at::CUDAGeneratorImpl>(generator)->philox_cuda_state(4);
  }

  /// As on Hopper, cuBLAS takes this from the allocator for each thread and stream, and keeps it.
  static void reserve_workspace() {
    thread_local std::set<cudaStream_t> served;
    if (served.contains(c10::cuda::getCurrentCUDAStream())) return;
    c10::cuda::CUDACachingAllocator::raw_alloc(std::size_t{32} << 20U);
    served.insert(c10::cuda::getCurrentCUDAStream());
  }

  c10::OperatorHandle op_;
  values arguments_;
  std::optional<at::PhiloxCudaState> random_;
};

void queue_on_stream(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  values arguments = torch::jit::pop(*stack, op.schema().arguments().size());
  for (c10::IValue& each : call(op, std::move(arguments)).run()) stack->push_back(std::move(each));
}

/// Between the host and the device, LibTorch's own code needs no kernel.
void copy(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, 3);
  Tensor to = arguments[0].toTensor();
  const Tensor from = arguments[1].toTensor();
  if (to.is_cuda() && from.is_cuda()) return queue_on_stream(op, stack);
  at::native::copy_(to, from, arguments[2].toBool());
  torch::jit::drop(*stack, 2);
}

/// Allocations, views and copies to the host launch nothing.
bool launches_kernels(const c10::OperatorHandle& op) {
  constexpr std::array others{"aten::_local_scalar_dense", "aten::is_set_to", "aten::record_stream",
                              "aten::resize_", "aten::set_"};
  const auto is_tensor = [](const c10::Argument& each) {
    return each.type()->str().starts_with("Tensor");
  };
  const auto is_view = [](const c10::Argument& each) {
    return each.alias_info() != nullptr && !each.alias_info()->isWrite();
  };
  return op.hasKernelForDispatchKey(c10::DispatchKey::CUDA) && op.hasSchema() &&
         op.schema().name().starts_with("aten::") &&
         std::ranges::count(others, op.schema().name()) == 0 &&
         std::ranges::any_of(op.schema().arguments(), is_tensor) &&
         std::ranges::none_of(op.schema().returns(), is_view);
}

struct silence : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

torch::Library replace_cuda_kernels() {
  torch::Library library = MAKE_TORCH_LIBRARY_IMPL(aten, CUDA);
  silence quiet;  // about kernels that are overridden
  const c10::WarningUtils::WarningHandlerGuard guard(&quiet);
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const auto op = c10::Dispatcher::singleton().findOp(name);
    if (!op || !launches_kernels(*op)) continue;
    library.impl(c10::toString(name).c_str(),
                 torch::CppFunction::makeFromBoxedFunction<queue_on_stream>());
  }
  // Some of their forms launch kernels without the dispatcher.
  for (const char* name : {"convolution", "convolution_backward"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<queue_on_stream>());
  }
  library.impl("copy_", torch::CppFunction::makeFromBoxedFunction<copy>());

  at::globalContext().setUserEnabledCuDNN(false);
  at::globalContext().setSDPUseCuDNN(false);
  at::globalContext().setSDPUseFlash(false);
  at::globalContext().setSDPUseMemEfficient(false);
  return library;
}

const torch::Library cuda_kernels = replace_cuda_kernels();

}  // namespace
