#pragma once

// A checkpoint lists each distinct tensor once, with all that makes it that tensor: its layout,
// the memory that it shares, whether it learns, and its gradient. Parts refer to it by index.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <torch/types.h>

#include <drover/io/shape.hpp>
#include <drover/sweep/detail/store/encode.hpp>
#include <drover/sweep/detail/trial/trial_order.hpp>
#include <drover/torch/state_dict.hpp>
#include <drover/torch/tensor.hpp>

namespace drover::detail::trials {

/// The indices name other entries, and are -1 for none.
struct tensor_entry {
  using format = extensible;
  std::string name{};    ///< of its elements in the file
  std::string origin{};  ///< its name when the checkpoint was made; empty if it came later
  c10::ScalarType type = c10::ScalarType::Undefined;
  shape sizes{};
  shape strides{};
  std::int64_t offset = 0;
  bool left_origin = false;  ///< it is no longer in the memory that it had then
  bool has_gaps = false;
  bool on_gpu = false;
  bool requires_grad = false;
  std::int64_t shares = -1;  ///< the first that is in the same memory, if any other is
  std::int64_t base = -1;    ///< the learnt tensor of which it is a view
  std::int64_t gradient = -1;
  std::int64_t sparse_indices = -1;  ///< a sparse tensor's values follow these
  bool coalesced = false;
};

/// The tensors that the parts held when the checkpoint was made. The program makes them again on
/// every attempt and may have handles to them anywhere, so they are restored in place.
class original_tensors {
 public:
  void add(const std::string& name, const torch::Tensor& tensor) {
    names_.emplace(tensor.unsafeGetTensorImpl(), name);
    if (tensor.has_storage()) memories_.emplace(name, tensor.storage().getWeakStorageImpl());
    tensors_.emplace(name, weak_tensor(tensor.getIntrusivePtr()));
  }

  /// Empty if it is not one of them.
  [[nodiscard]] std::string name_of(const torch::Tensor& tensor) const {
    const auto found = names_.find(tensor.unsafeGetTensorImpl());
    return found != names_.end() ? found->second : "";
  }

  [[nodiscard]] bool has_moved(const torch::Tensor& tensor) const {
    const auto found = memories_.find(name_of(tensor));
    return found != memories_.end() &&
           found->second._unsafe_get_target() != tensor.storage().unsafeGetStorageImpl();
  }

  /// Undefined if there is none, or it is gone.
  [[nodiscard]] torch::Tensor find(const std::string& name) const {
    const auto found = tensors_.find(name);
    return found != tensors_.end() ? torch::Tensor(found->second.lock()) : torch::Tensor();
  }

 private:
  /// It keeps the address from being reused, but not the elements alive.
  using weak_tensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

  std::map<const void*, std::string> names_;
  std::map<std::string, weak_tensor> tensors_;
  std::map<std::string, c10::weak_intrusive_ptr<c10::StorageImpl>> memories_;
};

inline bool fits_safetensors(c10::ScalarType type) {
  return type != c10::kComplexDouble && std::ranges::count(scalar_types, type) > 0;
}

/// A tensor of a dtype that the format lacks goes as its bytes.
inline checkpoint_contents contents_of(const tensor_dict& tensors) {
  const auto held = std::make_shared<std::vector<torch::Tensor>>();
  checkpoint_contents contents{.owner = held};
  for (const auto& [name, tensor] : tensors) {
    const torch::Tensor& host = held->emplace_back(on_host(tensor));
    contents.tensors.emplace_back(name,
                                  fits_safetensors(host.scalar_type())
                                      ? as_ref(host)
                                      : tensor_ref(host.const_data_ptr(), dtype::uint8,
                                                   {static_cast<std::int64_t>(host.nbytes())}));
  }
  return contents;
}

/// Collects the tensors of one save.
class tensor_table {
 public:
  explicit tensor_table(const original_tensors& originals) : originals_(&originals) {}

  [[nodiscard]] const tensor_dict& elements() const noexcept { return elements_; }

  /// The next new tensors are called `name`, `name`/1, and so on.
  void name_next(std::string name) {
    stem_ = std::move(name);
    named_ = 0;
  }

  /// Returns its index. Throws `error` for a kind of tensor that cannot be saved.
  std::int64_t add(const torch::Tensor& tensor) {
    const std::string name = named_ == 0 ? stem_ : concat(stem_, '/', named_);
    ++named_;
    return add(name, tensor);
  }

  /// Also puts the elements under a name that Python will look for.
  std::int64_t add_as(const std::string& name, const torch::Tensor& tensor) {
    if (tensor.layout() == torch::kStrided) elements_[name] = tensor;
    return add(name, tensor);
  }

  [[nodiscard]] bool has(const torch::Tensor& tensor) const {
    return indices_.contains(tensor.unsafeGetTensorImpl());
  }

  [[nodiscard]] bool is_original(const torch::Tensor& tensor) const {
    return !originals_->name_of(tensor).empty();
  }

  void record_in(original_tensors& originals) const {
    for (std::size_t i = 0; i != entries_.size(); ++i) originals.add(entries_[i].name, tensors_[i]);
  }

  [[nodiscard]] std::vector<tensor_entry> finish() && {
    std::map<const void*, std::size_t> first_in;
    for (std::size_t i = 0; i != entries_.size(); ++i) {
      const torch::Tensor& tensor = tensors_[i];
      if (tensor.is_sparse() || tensor.numel() == 0 || tensor.is_conj() || tensor.is_neg())
        continue;
      const std::size_t first =
          first_in.try_emplace(tensor.storage().unsafeGetStorageImpl(), i).first->second;
      if (first != i)
        entries_[i].shares = entries_[first].shares = static_cast<std::int64_t>(first);
      if (!tensor.is_leaf() && tensor.is_view() && has(torch::Tensor(tensor._base()))) {
        entries_[i].base = indices_.at(tensor._base().unsafeGetTensorImpl());
      }
    }
    return std::move(entries_);
  }

 private:
  std::int64_t add(const std::string& name, const torch::Tensor& tensor) {
    const auto [known, is_new] =
        indices_.try_emplace(tensor.unsafeGetTensorImpl(), std::ssize(entries_));
    const std::int64_t index = known->second;
    if (!is_new) return index;
    if (!tensor.is_sparse()) require_savable(name, tensor);
    tensors_.push_back(tensor);
    entries_.emplace_back();
    tensor_entry entry{.name = name,
                       .origin = originals_->name_of(tensor),
                       .type = tensor.scalar_type(),
                       .sizes = tensor.sizes().vec(),
                       .on_gpu = !tensor.is_cpu(),
                       .requires_grad = tensor.requires_grad() && tensor.is_leaf()};
    if (tensor.is_sparse()) {  // as it is: the order of its sums decides their last bits
      entry.sparse_indices = add("drover/indices/" + name, tensor.detach()._indices().alias());
      add("drover/values/" + name, tensor.detach()._values().alias());
      entry.coalesced = tensor.is_coalesced();
    } else {
      elements_[name] = tensor;
      entry.strides = tensor.strides().vec();
      entry.offset = tensor.storage_offset();
      entry.left_origin = originals_->has_moved(tensor);
      entry.has_gaps = !tensor.is_non_overlapping_and_dense();
    }
    if (tensor.is_leaf() && tensor.grad().defined()) {
      entry.gradient = add("drover/grad/" + name, tensor.grad());
    }
    entries_[static_cast<std::size_t>(index)] = std::move(entry);
    return index;
  }

  static void require_savable(const std::string& name, const torch::Tensor& tensor) {
    try {
      require_plain(tensor);
    } catch (const error& e) {
      fail("a checkpoint cannot hold ", name, ": ", e.what());
    }
  }

  const original_tensors* originals_;
  std::vector<tensor_entry> entries_;
  std::vector<torch::Tensor> tensors_;  // of the entries
  std::map<const void*, std::int64_t> indices_;
  tensor_dict elements_;
  std::string stem_;
  std::size_t named_ = 0;
};

}  // namespace drover::detail::trials
