#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <torch/types.h>

#include <drover/torch/device.hpp>
#include <drover/torch/tensor.hpp>
#include <drover/train/detail/checkpoint/tensor_table.hpp>

namespace drover::detail::trials {

/// Makes a saved `tensor_table` live again. An entry that is bound to one of the program's tensors
/// becomes that tensor, and the others become new ones.
class restored_table {
 public:
  restored_table(std::vector<tensor_entry> entries, tensor_dict elements)
      : entries_(std::move(entries)), elements_(std::move(elements)), tensors_(entries_.size()) {}

  [[nodiscard]] const tensor_entry& entry(std::int64_t index) const {
    return entries_[checked(index)];
  }
  [[nodiscard]] const torch::Tensor& at(std::int64_t index) const {
    return tensors_[checked(index)];
  }
  [[nodiscard]] torch::Tensor at(const packed_tensor& reference) const {
    return reference.sizes.empty() ? torch::Tensor() : at(reference.sizes[0]);
  }
  /// -1 if it is none of them.
  [[nodiscard]] std::int64_t index_of(const torch::Tensor& tensor) const {
    const auto found = indices_.find(tensor.unsafeGetTensorImpl());
    return found != indices_.end() ? found->second : -1;
  }

  /// Does nothing if either is bound already.
  void bind(std::int64_t index, const torch::Tensor& tensor) {
    if (at(index).defined() || !tensor.defined() || index_of(tensor) >= 0) return;
    tensors_[checked(index)] = tensor;
    indices_[tensor.unsafeGetTensorImpl()] = index;
  }

  void bind(const original_tensors& originals) {
    for (std::int64_t i = 0; i != std::ssize(entries_); ++i) {
      bind(i, originals.find(entry(i).origin));
      // A trial may move from the CPU to a GPU, where a variable's first tensor shows its place.
      const torch::Tensor first = originals.find(entry(i).name);
      if (!at(i).defined() && first.defined() && !first.is_cpu() && !entry(i).on_gpu) {
        moved_.insert(i);
      }
    }
    if (std::ranges::any_of(entries_, &tensor_entry::on_gpu)) moved_.clear();
  }

  /// Gives every tensor its saved state, and writes to none that has it already.
  void apply() {
    homes homes_of;
    std::vector<std::int64_t> to_place;
    for (std::int64_t i = 0; i != std::ssize(entries_); ++i) {
      if (entry(i).sparse_indices < 0 && !stays(i, homes_of)) to_place.push_back(i);
    }
    for (const std::int64_t i : to_place) become(i, placed(i, homes_of));
    for (std::int64_t i = 0; i != std::ssize(entries_); ++i) {
      if (entry(i).sparse_indices < 0) fill(at(i), saved_elements(entry(i)));
    }
    for (std::int64_t i = 0; i != std::ssize(entries_); ++i) {
      const tensor_entry& e = entry(i);
      if (e.sparse_indices < 0) continue;
      become(i,
             at::_sparse_coo_tensor_unsafe(at(e.sparse_indices), at(e.sparse_indices + 1), e.sizes)
                 ._coalesced_(e.coalesced));
    }
    for (std::int64_t i = 0; i != std::ssize(entries_); ++i) restore_learning(i);
    for (const std::int64_t i : to_place) make_view(i);
    applied_ = true;
  }

 private:
  /// The memory of a group of entries, which starts `skipped` bytes into what they were saved from.
  struct home {
    c10::Storage storage;
    std::int64_t skipped = 0;
  };
  struct homes {
    std::map<std::int64_t, home> by_group;
    std::set<const void*> taken;
  };

  [[nodiscard]] std::size_t checked(std::int64_t index) const {
    if (index < 0 || index >= std::ssize(entries_)) fail_json("there is no tensor ", index);
    return static_cast<std::size_t>(index);
  }

  [[nodiscard]] torch::Device device_for(std::int64_t index) const {
    if (at(index).defined()) return at(index).device();
    return entry(index).on_gpu || moved_.contains(index) ? torch_device() : torch::kCPU;
  }

  /// Whether a bound tensor has the saved layout, and shares its memory as it did.
  bool stays(std::int64_t index, homes& known) const {
    const tensor_entry& e = entry(index);
    const torch::Tensor& live = at(index);
    if (!live.defined() || live.sizes() != e.sizes || live.scalar_type() != e.type) return false;
    if (e.left_origin && !applied_) return false;  // its first memory may be another tensor's
    if (live.is_cpu() == e.on_gpu || live.numel() == 0 || live.is_conj() || live.is_neg()) {
      return true;
    }
    if (live.strides() != e.strides || (e.shares >= 0 && live.storage_offset() != e.offset)) {
      return false;
    }
    const std::int64_t group = e.shares >= 0 ? e.shares : index;
    if (const auto found = known.by_group.find(group); found != known.by_group.end()) {
      return found->second.storage.is_alias_of(live.storage());
    }
    if (!known.taken.insert(live.storage().unsafeGetStorageImpl()).second) return false;
    known.by_group[group].storage = live.storage();
    return true;
  }

  /// A tensor with the saved layout, in the memory of its group.
  torch::Tensor placed(std::int64_t index, homes& known) const {
    const tensor_entry& e = entry(index);
    const auto options = torch::dtype(e.type).device(device_for(index));
    if (e.shares < 0) {
      return e.has_gaps ? torch::empty(e.sizes, options)
                        : torch::empty_strided(e.sizes, e.strides, options);
    }
    const auto [found, is_new] = known.by_group.try_emplace(e.shares);
    if (is_new) found->second = new_home(e.shares, options.device());
    const auto& [storage, skipped] = found->second;
    return torch::empty({0}, options.device(storage.device()))
        .set_(storage, e.offset - (skipped / width_of(e)), e.sizes, e.strides);
  }

  static std::int64_t width_of(const tensor_entry& e) {
    return static_cast<std::int64_t>(c10::elementSize(e.type));
  }

  [[nodiscard]] home new_home(std::int64_t group, torch::Device device) const {
    constexpr std::int64_t alignment = 64;
    std::int64_t begin = INT64_MAX;
    std::int64_t end = 0;
    for (const tensor_entry& e : entries_) {
      if (e.shares != group) continue;
      std::int64_t last = e.offset;
      for (std::size_t d = 0; d != e.sizes.size(); ++d) last += (e.sizes[d] - 1) * e.strides.at(d);
      begin = std::min(begin, e.offset * width_of(e) / alignment * alignment);
      end = std::max(end, (last + 1) * width_of(e));
    }
    return {torch::empty({end - begin}, torch::dtype(torch::kUInt8).device(device)).storage(),
            begin};
  }

  void become(std::int64_t index, const torch::Tensor& fresh) {
    if (!at(index).defined()) return bind(index, fresh);
    if (at(index).is_leaf()) at(index).set_requires_grad(false);
    at(index).set_data(fresh);
  }

  [[nodiscard]] torch::Tensor saved_elements(const tensor_entry& e) const {
    const auto found = elements_.find(e.name);
    if (found == elements_.end()) fail(e.name, " is missing");
    const torch::Tensor& stored = found->second;
    return (stored.scalar_type() == e.type ? stored : stored.view(e.type)).view(e.sizes);
  }

  /// A tensor that has not changed may be read-only.
  static void fill(const torch::Tensor& live, torch::Tensor saved) {
    if (live.numel() == 0 ||
        std::memcmp(on_host(live).const_data_ptr(), saved.const_data_ptr(), saved.nbytes()) == 0) {
      return;
    }
    torch::Tensor target = live.detach();
    for (std::int64_t d = 0; d != target.dim(); ++d) {
      if (target.stride(d) != 0) continue;  // an expanded one has each element many times
      target = target.narrow(d, 0, 1);
      saved = saved.narrow(d, 0, 1);
    }
    target.copy_(saved);
  }

  void restore_learning(std::int64_t index) const {
    const tensor_entry& e = entry(index);
    const torch::Tensor& live = at(index);
    if (!live.is_leaf()) return;
    if (live.requires_grad() != e.requires_grad) live.set_requires_grad(e.requires_grad);
    if (e.gradient >= 0) live.mutable_grad() = at(e.gradient).to(live.device());
    if (e.gradient < 0 && live.grad().defined()) live.mutable_grad().reset();
  }

  /// Lets gradients flow again from a new view to the tensor that it is a view of.
  void make_view(std::int64_t index) {
    const tensor_entry& e = entry(index);
    if (e.base < 0 || !e.origin.empty() || at(e.base).scalar_type() != e.type ||
        !at(e.base).is_alias_of(at(index))) {
      return;
    }
    const at::AutoGradMode recording(true);
    const torch::Tensor view =
        at(e.base).as_strided(e.sizes, e.strides, at(index).storage_offset());
    indices_.erase(std::exchange(tensors_[checked(index)], {}).unsafeGetTensorImpl());
    bind(index, view);
  }

  std::vector<tensor_entry> entries_;
  tensor_dict elements_;
  std::vector<torch::Tensor> tensors_;  // of the entries
  std::map<const void*, std::int64_t> indices_;
  std::set<std::int64_t> moved_;
  bool applied_ = false;
};

}  // namespace drover::detail::trials
