#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>

#include <drover/arena/detail/block.hpp>
#include <drover/arena/detail/block_window.hpp>
#include <drover/arena/detail/segment.hpp>
#include <drover/os/error.hpp>
#include <drover/os/forked_children.hpp>
#include <drover/os/memory_file.hpp>

namespace drover::detail {

block::block(std::shared_ptr<segment> home, std::size_t offset, std::size_t size,
             std::shared_ptr<void> lease)
    : lease_(std::move(lease)),
      home_(std::move(home)),
      offset_(offset),
      size_(size),
      number_(process_wide<forked_children>().number_memory()) {}

block::~block() {
  home_.reset();
  if (lease_) process_wide<forked_children>().release(number_, std::move(lease_));
}

const std::byte* block::data() const { return home_->data() + offset_; }

std::shared_ptr<block> block::lend_for_writing() {
  const std::scoped_lock lock(mutex_);
  require_writable();
  ++outside_writers_;
  return {this, [keep = shared_from_this()](block* lent) mutable {
            --lent->outside_writers_;
            keep.reset();
          }};
}

void block::require_writable() const {
  if (frozen_) fail("this tensor is frozen; read it through the result of freeze()");
}

std::shared_ptr<block_window> block::open_window() {
  const std::scoped_lock lock(mutex_);
  require_writable();
  auto open = window_.lock();
  if (!open) {
    window_ = open = std::make_shared<block_window>(
        shared_from_this(), mapping(home_->fd(), offset_, size_, access::read_write));
  }
  return open;
}

void block::freeze() {
  const std::scoped_lock lock(mutex_);
  if (frozen_) return;
  if (uncounted_writers_) {
    fail("cannot freeze a tensor that the parent shares for writing; freeze it in the parent");
  }
  if (outside_writers_ > 0) {
    fail("cannot freeze a tensor that a task can still write; wait for those tasks first");
  }
  if (const auto open = window_.lock()) open->pages().protect();
  // A seal would bind the process that this one was forked from, too.
  if (home_->use() == segment::usage::one_tensor && made_in_.is_here()) {
    seal_against_writes(home_->fd());
  }
  frozen_ = true;
}

}  // namespace drover::detail
