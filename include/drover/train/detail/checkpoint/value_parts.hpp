#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <ATen/core/Generator.h>

#include <drover/torch/codec.hpp>
#include <drover/train/detail/checkpoint/any_variable.hpp>
#include <drover/train/detail/checkpoint/part.hpp>

namespace drover::detail::trials {

/// Anything that a trial could return, with any tensors inside it.
class value_part final : public part {
 public:
  explicit value_part(any_variable value) : part(stage::value), value_(std::move(value)) {}

  json save(save_context& to) override {
    to.table.name_next(prefix + "tensor");
    const tensor_references by_index([&](const torch::Tensor& t) { return to.table.add(t); });
    return value_.encoded();
  }

  /// One that has not changed is left alone after the first time, since the program may refer into
  /// it.
  void restore(const json& saved, restore_context& from) override {
    const tensor_references by_index(
        [&](const torch::Tensor& tensor) { return from.table.index_of(tensor); },
        [&](const packed_tensor& packed) { return from.table.at(packed); });
    if (from.again && json_text(value_.encoded()) == json_text(saved)) {
      return;
    }
    value_.assign(saved);
  }

  void add_weights(tensor_dict& weights) override {
    std::size_t count = 0;
    const tensor_references collect([&](const torch::Tensor& tensor) {
      weights[count == 0 ? prefix + "tensor" : concat(prefix, "tensor/", count)] = tensor;
      return static_cast<std::int64_t>(count++);
    });
    static_cast<void>(value_.encoded());
  }

  void restore_version_1(const json& saved, const tensor_dict& file) override {
    if (torch::Tensor* const single = value_.as_tensor()) {
      const auto stored = file.find(prefix + "tensor");
      *single = in_place_of(*single, stored != file.end() ? stored->second : torch::Tensor());
    } else {
      std::vector<torch::Tensor> live;
      std::size_t next = 0;
      const tensor_references by_position(
          [&](const torch::Tensor& tensor) {
            live.push_back(tensor);
            return 0;
          },
          [&](const packed_tensor& packed) {
            torch::Tensor stored = unpack_by_value(packed);
            if (!stored.defined() || next == live.size()) return stored;
            const torch::Tensor& now = live[next++];
            return now.requires_grad() ? in_place_of(now, stored) : stored;
          });
      static_cast<void>(value_.encoded());
      value_.assign(saved);
    }
  }

 private:
  /// An optimiser may hold the live one.
  [[nodiscard]] torch::Tensor in_place_of(const torch::Tensor& live,
                                          const torch::Tensor& stored) const {
    if (!live.defined() || !stored.defined()) return stored;
    if (!live.requires_grad() && live.sizes() != stored.sizes()) return stored.to(live.device());
    live.detach().copy_(stored_like({{prefix + "tensor", stored}}, "tensor", live));
    return live;
  }

  any_variable value_;
};

class generator_part final : public part {
 public:
  explicit generator_part(at::Generator& generator) : part(stage::value), generator_(&generator) {}

  json save(save_context& to) override {
    std::vector<std::int64_t> states{to.table.add_as(prefix + "state", state())};
    if (to.kind == save_kind::mid_epoch && before_epoch_.defined()) {
      states.push_back(to.table.add_as(prefix + "state_before_epoch", before_epoch_));
    }
    return encode(states);
  }

  /// Code that runs again draws the numbers that it drew the first time.
  void restore(const json& saved, restore_context& from) override {
    if (from.when == restoring::before_epochs) return;
    const auto states = decode<std::vector<std::int64_t>>(saved);
    set(from.table.at(states.at(from.when == restoring::for_good ? 0 : states.size() - 1)));
  }

  void epoch_begins() override { before_epoch_ = state(); }

  void restore_version_1(const json& /*saved*/, const tensor_dict& file) override {
    if (!file.contains(prefix + "state")) fail(prefix, "state is missing");
    set(file.at(prefix + "state"));
  }

 private:
  [[nodiscard]] torch::Tensor state() const {
    const std::scoped_lock lock(generator_->mutex());
    return generator_->get_state();
  }

  void set(const torch::Tensor& state) const {
    const std::scoped_lock lock(generator_->mutex());
    generator_->set_state(state);
  }

  at::Generator* generator_;
  torch::Tensor before_epoch_;
};

}  // namespace drover::detail::trials
