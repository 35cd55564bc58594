#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include <drover/arena/detail/block_window.hpp>
#include <drover/generator.hpp>
#include <drover/os/futex.hpp>
#include <drover/prefetch/detail/cell_cache.hpp>
#include <drover/prefetch/detail/feed_client.hpp>
#include <drover/prefetch/detail/feed_record.hpp>
#include <drover/prefetch/detail/recipe.hpp>
#include <drover/prefetch/detail/ring.hpp>
#include <drover/prefetch/shared_feed.hpp>

namespace drover::detail {

inline generator with_batch(generator name, const host_batch& batch) {
  const auto absorb = [&](auto values) {
    name = name.fork(static_cast<std::int64_t>(hash_of(values)));
  };
  absorb(std::span(*batch.samples));
  for (const batch_tensor& values : batch.fields) {
    name = name.fork(static_cast<std::int64_t>(values.dtype()));
    absorb(std::span(values.shape()));
    absorb(std::span(values.data(), values.nbytes()));
  }
  return name;
}

feed_client::feed_client(const shared_feed& feed, queue_identity identity)
    : cache_(feed.cache_), identity_(std::move(identity)), label_(feed.label_) {}

host_batch feed_client::get(const recipe& steps, const epoch_plan& plan, std::int64_t index,
                            const std::shared_ptr<std::byte>& slot, recipe::reader& read) {
  const job work{.steps = &steps, .plan = &plan, .slot = &slot, .read = &read};
  std::call_once(introduced_, [&] { introduce(work); });
  ++cache_.totals().served;
  if (!stream_ || cells_per_batch(plan) > cache_.cells()) return make(work, index);

  const cell_cache::address at = locate(plan, index);
  if (!cache_.seems_to_hold(at) && !try_claim(at)) {
    help_ahead(work, index);
    await(at);
  }
  if (cache_.seems_to_hold(at)) {
    if (auto found = load_batch(cache_, at, plan, steps.samples_of(plan, index), slot)) {
      return std::move(*found);
    }
  }
  return make_for_all(work, index);
}

void feed_client::introduce(const job& work) noexcept {
  try {
    if (identity_.needs_label && label_.empty()) {
      return notice("this queue shares nothing with its feed, which cannot compare the members of ",
                    "your own source or transform. Give it feed.labelled(text), with their "
                    "settings in the text");
    }
    const epoch_plan first = work.steps->plan(0);
    if (first.batches == 0) return;
    if (cells_per_batch(first) > cache_.cells()) {
      return notice("a feed of ", human_bytes(cache_.storage().nbytes()), " has no room for a ",
                    human_bytes(first.offsets.back()), " batch, so nothing is shared; raise ",
                    "feed_options::bytes");
    }
    const std::shared_ptr<std::byte> room = allocate_pages(first.offsets.back());
    const clock::time_point start = clock::now();
    const host_batch probe = make({work.steps, &first, &room, work.read}, 0);
    patience_ = (2 * (clock::now() - start)) + time_slice;

    const std::string text = concat(identity_.settings, ' ', label_);
    generator name = generator(work.steps->options().seed)
                         .fork(static_cast<std::int64_t>(hash_of(std::span(text))));
    if (identity_.can_read_source) {
      const any_source source = work.steps->source();
      read_through(recipe(source, {.batch_size = cached_batch_size(source)}),
                   [&](const host_batch& each) { name = with_batch(name, each); });
    }
    stream_ = with_batch(name, probe);
    tensor_access::owner_of(cache_.storage())->pages().populate();
  } catch (...) {
    // The queue shares nothing, and its loop meets the failure if it reaches that batch.
  }
}

cell_cache::address feed_client::locate(const epoch_plan& plan, std::int64_t index) const {
  const std::uint64_t ordinal =
      (static_cast<std::uint64_t>(plan.epoch) * static_cast<std::uint64_t>(plan.batches)) +
      static_cast<std::uint64_t>(index);
  const std::uint64_t origin = generator(*stream_)() % cache_.cells();
  // The slot's layout is the record's, so it is part of the name.
  const auto layout = static_cast<std::int64_t>(hash_of(std::span(plan.offsets)));
  return {.tag = stream_->fork(layout).fork(plan.epoch).fork(index)(),
          .first_cell = origin + (ordinal * cells_per_batch(plan))};
}

bool feed_client::try_claim(cell_cache::address at) const noexcept {
  if (cache_.claim(at).exchange(claim_mark(at)) == claim_mark(at)) return false;
  if (!cache_.seems_to_hold(at)) return true;
  release(at);
  return false;
}

void feed_client::release(cell_cache::address at) const noexcept {
  std::uint32_t mark = claim_mark(at);
  if (cache_.claim(at).compare_exchange_strong(mark, 0)) wake_sleepers(cache_.claim(at));
}

void feed_client::await(cell_cache::address at) const noexcept {
  const clock::time_point deadline = clock::now() + patience_;
  while (!cache_.seems_to_hold(at) && cache_.claim(at) == claim_mark(at)) {
    const clock::duration left = deadline - clock::now();
    if (left <= clock::duration::zero()) return;
    sleep_on(cache_.claim(at), claim_mark(at), left);
  }
}

void feed_client::help_ahead(const job& work, std::int64_t index) const noexcept {
  const epoch_plan& plan = *work.plan;
  const auto reach =
      static_cast<std::int64_t>(std::min(most_ahead, cache_.cells() / cells_per_batch(plan) / 2));
  const std::int64_t end = std::min(plan.batches, index + 1 + reach);
  const cell_cache::address awaited = locate(plan, index);
  try {
    for (std::int64_t next = index + 1; next != end && !cache_.seems_to_hold(awaited); ++next) {
      const cell_cache::address at = locate(plan, next);
      if (!cache_.seems_to_hold(at) && try_claim(at)) static_cast<void>(make_for_all(work, next));
    }
  } catch (...) {
    // The failure belongs to that batch, and recurs when the loop asks for it.
  }
}

host_batch feed_client::make(const job& work, std::int64_t index) const {
  ++cache_.totals().made;
  return work.steps->make_afresh(*work.plan, index, *work.slot, *work.read);
}

host_batch feed_client::make_for_all(const job& work, std::int64_t index) const {
  const cell_cache::address at = locate(*work.plan, index);
  try {
    host_batch batch = make(work, index);
    store_batch(cache_, at, *work.plan, batch, work.slot->get());
    release(at);
    return batch;
  } catch (...) {
    release(at);
    throw;
  }
}

}  // namespace drover::detail
