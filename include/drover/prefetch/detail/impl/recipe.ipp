#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <drover/arena/detail/layout.hpp>
#include <drover/arena/tensor_ref.hpp>
#include <drover/generator.hpp>
#include <drover/io/shape.hpp>
#include <drover/os/error.hpp>
#include <drover/os/mapping.hpp>
#include <drover/prefetch/batch.hpp>
#include <drover/prefetch/detail/recipe.hpp>

namespace drover::detail {

recipe::recipe(any_source source, const queue_options& options)
    : options_(options),
      samples_(source.size),
      source_fields_(std::move(source.fields)),
      fields_(source_fields_),
      sample_bytes_(fields_.size()),
      open_(std::move(source.open)) {
  if (options.batch_size < 1) fail("batch_size must be 1 or more, not ", options.batch_size);
  make_room();
  options.shuffle ? use_order(shuffled{}) : use_order(sequential{});
}

recipe::recipe(recipe&& other) noexcept = default;
recipe::~recipe() = default;

epoch_plan recipe::plan(std::int64_t epoch) const {
  constexpr std::size_t alignment = 256;
  if (epoch < 0) fail("there is no epoch ", epoch, ": epochs count from 0");
  epoch_plan result{.epoch = epoch, .order = arrange_(epoch), .batches = 0, .offsets = {0}};
  const std::int64_t size = result.order.size();
  const bool short_last = size % options_.batch_size != 0 && !options_.drop_last;
  result.batches = (size / options_.batch_size) + (short_last ? 1 : 0);
  for (const std::int64_t bytes : sample_bytes_) {
    const shape room{std::min(size, options_.batch_size), bytes};
    result.offsets.push_back(result.offsets.back() +
                             round_up(dense_bytes(dtype::uint8, room), alignment));
  }
  return result;
}

std::vector<std::int64_t> recipe::samples_of(const epoch_plan& plan, std::int64_t index) const {
  const std::int64_t first = index * options_.batch_size;
  return plan.order.read(first, std::min(options_.batch_size, plan.order.size() - first));
}

host_batch recipe::make(const epoch_plan& plan, std::int64_t index,
                        const std::shared_ptr<std::byte>& slot, reader& read) const {
  return cache_ ? cache_->get(*this, plan, index, slot, read)
                : make_afresh(plan, index, slot, read);
}

host_batch recipe::make_afresh(const epoch_plan& plan, std::int64_t index,
                               const std::shared_ptr<std::byte>& slot, reader& read) const {
  auto samples = std::make_shared<const std::vector<std::int64_t>>(samples_of(plan, index));
  const std::int64_t rows = std::ssize(*samples);

  std::vector<mutable_tensor_ref> views;
  views.reserve(fields_.size());
  for (std::size_t f = 0; f != fields_.size(); ++f) {
    shape sizes = source_fields_[f].sample_shape;
    sizes.insert(sizes.begin(), rows);
    views.emplace_back(slot.get() + plan.offsets[f], source_fields_[f].type, std::move(sizes));
  }
  // The first sample is part of the key so that shards with one seed do not share their noise.
  const generator key =
      generator(options_.seed).fork(plan.epoch).fork(index).fork(samples->front());
  if (!read) read = open_();
  for (std::size_t stage = 0; stage <= transforms_.size(); ++stage) {
    generator random = key.fork(static_cast<std::int64_t>(stage));
    stage == 0 ? read(*samples, views, random) : transforms_[stage - 1](views, random);
    settle(views, rows, plan, slot.get());
  }

  host_batch result{.fields = {}, .samples = std::move(samples)};
  result.fields.reserve(views.size());
  for (const mutable_tensor_ref& view : views) {
    result.fields.push_back(tensor_access::make<batch_tensor>(
        slot, view.data(), dense_layout(view.dtype(), view.shape())));
  }
  return result;
}

void read_through(const recipe& steps, const std::function<void(const host_batch&)>& visit) {
  const epoch_plan all = steps.plan(0);
  std::vector<std::byte> room(all.offsets.back());
  const std::shared_ptr<std::byte> slot(std::shared_ptr<void>(), room.data());
  source_reader reader;
  for (std::int64_t i = 0; i != all.batches; ++i) visit(steps.make(all, i, slot, reader));
}

void recipe::make_room() {
  for (std::size_t f = 0; f != fields_.size(); ++f) {
    const std::size_t bytes = dense_bytes(fields_[f].type, fields_[f].sample_shape);
    sample_bytes_[f] = std::max(sample_bytes_[f], static_cast<std::int64_t>(bytes));
  }
}

void recipe::settle(std::span<mutable_tensor_ref> views, std::int64_t rows, const epoch_plan& plan,
                    std::byte* slot) const {
  std::vector<std::pair<std::byte*, std::vector<std::byte>>> moves;
  for (std::size_t f = 0; f != views.size(); ++f) {
    mutable_tensor_ref& view = views[f];
    std::byte* const home = slot + plan.offsets[f];
    check_fits(view, f, rows);
    if (view.data() == home && view.is_contiguous()) continue;
    copy_dense(view, moves.emplace_back(home, view.nbytes()).second.data());
    view = {home, view.dtype(), view.shape()};
  }
  for (const auto& [home, dense] : moves) std::ranges::copy(dense, home);
}

void recipe::check_fits(const mutable_tensor_ref& view, std::size_t f, std::int64_t rows) const {
  if (view.rank() == 0 || view.size(0) != rows) {
    fail("field ", f, " of a batch of ", rows, " samples was given the shape ",
         shape_text(view.shape()), ": keep the first dimension as it is");
  }
  if (std::cmp_greater(view.nbytes(), rows * sample_bytes_[f])) {
    fail("field ", f, " grew to ", to_string(view.dtype()), ' ', shape_text(view.shape()),
         ", beyond its room: declare its largest size in fields() or describe()");
  }
}

}  // namespace drover::detail
