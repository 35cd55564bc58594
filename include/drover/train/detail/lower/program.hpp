#pragma once

// A compiled step: instructions, and the tensors that they read and write.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include <torch/types.h>

#include <drover/kernels/float_mode.hpp>
#include <drover/kernels/program_job.hpp>
#include <drover/os/text.hpp>

namespace drover::detail::lower {

using at::Tensor;

/// Why a sequence of calls gets no program.
struct refusal {
  std::string why;
};

template <class... Parts>
[[noreturn]] void refuse(const Parts&... why) {
  throw refusal{concat(why...)};
}

/// Memory that is laid out as a tensor's, and that of its gradient.
struct slot {
  Tensor tensor{};
  Tensor gradient_tensor{};
  void* data = nullptr;
  void* gradient = nullptr;
  at::ScalarType type = at::kFloat;
  std::int64_t sample_stride = 0;  ///< if it is known which dimension counts samples
  bool is_read = false;
  bool has_gradient = false;  ///< whether an instruction adds to that
  /// Of a recurrent layer's output: the slot that has what lies from `tail_offset` on.
  slot* tail = nullptr;
  std::int64_t tail_offset = 0;

  void set(Tensor to) {
    tensor = std::move(to);
    data = tensor.defined() ? const_cast<void*>(tensor.const_data_ptr()) : nullptr;
  }
  void set_gradient(Tensor to) {
    gradient_tensor = std::move(to);
    gradient = gradient_tensor.defined() ? gradient_tensor.data_ptr() : nullptr;
  }
};

/// Twice a row's number, plus one if a gradient is to flow back through this use of it.
using row = std::int32_t;
using rows = std::vector<row>;
using offsets = std::vector<std::int64_t>;

/// As `kernels::elements`.
struct numbers {
  void* const* base = nullptr;
  offsets rows{};
  offsets columns{};
  std::int64_t step = 0;
};

/// As `kernels::instruction`. All of `out` are new rows.
struct draft {
  kernels::kernel run = nullptr;
  std::int64_t samples = 0;
  std::int64_t count = 0;
  std::int64_t depth = 0;
  std::int64_t positions = 0;
  rows out{};
  std::array<rows, 4> in{};
  numbers first{};
  numbers second{};
  std::function<void()> otherwise{};  ///< in place of `run`
};

class program {
 public:
  static constexpr std::int64_t most_floats = std::int64_t{1} << 26U;
  /// With fewer, over half of a vector is empty.
  static constexpr std::int64_t few_samples = 5;
  static constexpr const char* too_thin = "it has too few samples for their size";

  program() = default;
  program(const program&) = delete;  // the instructions point into it
  program& operator=(const program&) = delete;
  ~program() = default;

  slot& new_slot() { return slots_.emplace_back(); }

  /// Memory of its own, which is zero when a step begins.
  [[nodiscard]] Tensor new_scratch(std::int64_t count) {
    use_floats(count);
    Tensor made = at::empty({count}, at::kFloat);
    scratch_.emplace_back(made.data_ptr(), made.nbytes());
    return made;
  }

  [[nodiscard]] rows new_rows(std::int64_t samples, std::int64_t count, bool learns) {
    // An odd number of lines, or a column would fill only a few sets of the cache.
    const std::int64_t pitch = (((samples + 15) / 16) | 1) * 16;
    use_floats(count * pitch);
    thin_rows_ += samples < few_samples ? count : 0;
    if (thin_rows_ > 1 << 16) refuse(too_thin);
    blocks_.push_back(
        {.first_row = std::ssize(block_of_), .pitch = pitch, .floats = count * pitch});
    rows made(static_cast<std::size_t>(count));
    for (row& each : made) {
      each = static_cast<row>((2 * block_of_.size()) + (learns ? 1 : 0));
      block_of_.push_back(blocks_.size() - 1);
    }
    return made;
  }

  void add(draft next) { drafts_.push_back(std::move(next)); }
  /// The instructions from here on are the backward pass.
  void turn_back() noexcept { forward_count_ = drafts_.size(); }

  /// Where all that `first` writes goes to `in[by]` of a function of elements, `second`, and
  /// nowhere else, `both` takes their place. Its `in[1]` is the function's `in[0]`, if that is
  /// another list.
  void merge(kernels::kernel first, kernels::kernel second, std::size_t by, kernels::kernel both) {
    std::map<const block*, std::size_t> reads;
    std::map<const block*, draft*> makers;
    for (draft& each : drafts_) {
      if (each.run == first) makers[&block_for(each.out.front())] = &each;
      for (const rows& list : each.in) {
        for (const row read : list) ++reads[&block_for(read)];
      }
    }
    for (draft& function : drafts_) {
      if (function.run != second) continue;
      const rows& given = function.in[by];
      const block* const between = &block_for(given.front());
      draft* const maker = makers[between];
      if (maker == nullptr || reads[between] != given.size()) continue;
      std::vector<std::size_t> order(given.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, {}, [&](std::size_t i) { return given[i]; });
      const auto is_same = [&](row made, std::size_t i) { return made / 2 == given[i] / 2; };
      if (!std::ranges::equal(maker->out, order, is_same)) continue;
      maker->run = both;
      maker->out.clear();
      for (const std::size_t i : order) {
        maker->out.push_back(function.out[i]);
        if (by != 0) maker->in[1].push_back(function.in[0][i]);
      }
      function = {.run = [](const kernels::instruction&, float*) { return true; }};
    }
  }

  /// Gives each block of rows its place, which a later block takes when this one is done with.
  void plan() {
    for (std::size_t i = 0; i != drafts_.size(); ++i) {
      for_each_list(drafts_[i], [&](const rows& list) {
        for (const row each : list) block_for(each).last_use = i;
      });
    }
    std::multimap<std::size_t, const block*> in_use;         // by last use
    std::map<std::int64_t, std::vector<std::int64_t>> free;  // by size, the warmest last
    for (std::size_t i = 0; i != drafts_.size(); ++i) {
      if (!drafts_[i].out.empty()) {
        block& made = block_for(drafts_[i].out.front());
        auto& places = free[made.floats];
        if (places.empty()) places.push_back(std::exchange(floats_, floats_ + made.floats));
        made.start = places.back();
        places.pop_back();
        in_use.emplace(made.last_use, &made);
      }
      for (; !in_use.empty() && in_use.begin()->first == i; in_use.erase(in_use.begin())) {
        free[in_use.begin()->second->floats].push_back(in_use.begin()->second->start);
      }
      steps_.push_back(finished(drafts_[i]));
    }
    block_of_ = {};
  }

  /// How much memory the two passes need for their rows.
  [[nodiscard]] std::int64_t floats() const noexcept { return floats_; }
  [[nodiscard]] std::size_t size() const noexcept { return steps_.size(); }

  /// Returns false, with no tensor changed but its own, if an input is out of range.
  [[nodiscard]] bool forward(float* memory) const {
    for (const auto& [start, bytes] : scratch_) std::memset(start, 0, bytes);
    return run(steps_.data(), forward_count_, memory);
  }

  void backward(float* memory) const {
    static_cast<void>(run(steps_.data() + forward_count_, steps_.size() - forward_count_, memory));
  }

 private:
  struct block {
    std::int64_t first_row = 0;
    std::int64_t pitch = 0;
    std::int64_t floats = 0;
    std::int64_t start = 0;
    std::size_t last_use = 0;
  };

  struct step {
    kernels::kernel run;
    kernels::instruction with;
  };

  static bool run(const step* next, std::size_t count, float* memory) {
    const kernels::float_mode mode;
    for (; count != 0; --count, ++next) {
      if (!next->run(next->with, memory)) return false;
    }
    return true;
  }

  static void for_each_list(draft& of, c10::function_ref<void(rows&)> visit) {
    visit(of.out);
    for (rows& list : of.in) visit(list);
  }

  block& block_for(row each) { return blocks_[block_of_[static_cast<std::size_t>(each / 2)]]; }

  void use_floats(std::int64_t count) {
    all_floats_ += count;
    if (all_floats_ > most_floats) refuse("its results have over ", most_floats, " numbers in all");
  }

  step finished(draft& from) {
    for_each_list(from, [&](rows& list) {
      for (row& each : list) {
        const block& home = block_for(each);
        each = static_cast<row>(home.start + (((each / 2) - home.first_row) * home.pitch));
      }
    });
    const auto plain = [](const numbers& of) {
      return kernels::elements{of.base, of.rows.data(), of.columns.data(), of.step};
    };
    step made{from.run,
              {.samples = from.samples,
               .count = from.count,
               .depth = from.depth,
               .positions = from.positions,
               .out = from.out.data(),
               .first = plain(from.first),
               .second = plain(from.second),
               .context = &from.otherwise}};
    for (std::size_t i = 0; i != from.in.size(); ++i) {
      made.with.in[i] = from.in[from.in[i].empty() ? 0 : i].data();
    }
    if (!from.otherwise) return made;
    made.run = [](const kernels::instruction& in, float* /*memory*/) {
      (*static_cast<const std::function<void()>*>(in.context))();
      return true;
    };
    return made;
  }

  std::deque<slot> slots_;
  std::vector<std::pair<void*, std::size_t>> scratch_;
  std::deque<draft> drafts_;
  std::vector<step> steps_;
  std::size_t forward_count_ = 0;
  std::vector<block> blocks_;
  std::vector<std::size_t> block_of_;  // by row
  std::int64_t floats_ = 0;
  std::int64_t all_floats_ = 0;
  std::int64_t thin_rows_ = 0;
};

}  // namespace drover::detail::lower
