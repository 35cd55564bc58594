#pragma once

// Gives the members of a stack their batches: from tables on the device if those fit, and otherwise
// from each member's own queue.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <drover/pool/this_task.hpp>
#include <drover/train/detail/fit/fold_trainer.hpp>
#include <drover/train/detail/stack/stacker.hpp>

namespace drover::detail::fits {

/// Whether all the folds' samples may stay on the card. A source of the user's
/// may give other values at each call, and padded rows are as long as their batch needs.
inline bool fits_on_card(const fold_trainer& fold, const folds::plan& plan) {
  std::size_t bytes = 0;
  for (const field& each : fold.training_queue()->steps().fields())
    bytes += dense_bytes(each.type, each.sample_shape);
  return fold.data().training.built_in && std::ranges::count(plan.padded, true) == 0 &&
         bytes * static_cast<std::size_t>(plan.roles.numel()) <=
             this_task::gpu().value_or(gpu{}).total_bytes / 16;
}

class stack_feed {
 public:
  /// Adds the next member, which has this number among its trial's folds.
  void add(const fold_trainer& fold, std::size_t number, bool resident) {
    seat& added = seats_.emplace_back(seat{&fold});
    if (resident) added.tables = &tables_[{number, fold.model().conversion()}];
  }

  /// Starts a member's pass over its held-out samples, or what is left of its epoch.
  void start(std::size_t member, bool held_out) {
    seat& one = seats_[member];
    const fold_trainer& fold = *one.fold;
    one.pass.reset();
    one.held_out = held_out;
    one.plan = one.steps().plan(held_out ? 0 : fold.progress.epochs);
    one.next = held_out ? 0 : fold.progress.batches;
    if (one.tables == nullptr) {
      one.pass = held_out ? batches_of(fold.held_out_queue(), 0, torch_device()) : fold.batches();
    } else if (one.source().empty()) {
      one.source() =
          load(fold.model(), held_out ? fold.data().held_out : fold.data().training, !held_out);
    }
  }

  /// The next batch of each of these members that has one. Members that share a table share a
  /// kernel.
  std::vector<stacks::turn> next(std::span<const std::size_t> members) {
    struct gathering {
      std::vector<std::size_t> turns;
      std::vector<std::int64_t> sizes;
      std::vector<std::int64_t> rows;
    };
    std::map<const table*, gathering> gatherings;
    std::vector<stacks::turn> turns;
    for (const std::size_t member : members) {
      seat& one = seats_[member];
      if (one.next == one.plan->batches) continue;
      stacks::turn& turn = turns.emplace_back(stacks::turn{member, {}});
      if (one.pass) {
        auto position = one.pass->begin();
        turn.batch = *position;
        ++position;
      } else {
        const std::vector<std::int64_t> rows = one.steps().samples_of(*one.plan, one.next);
        gathering& with = gatherings[&one.source()];
        with.turns.push_back(turns.size() - 1);
        with.sizes.push_back(std::ssize(rows));
        with.rows.insert(with.rows.end(), rows.begin(), rows.end());
      }
      ++one.next;
    }
    for (const auto& [source, with] : gatherings) {
      const Tensor rows = stacks::upload(with.rows, torch_device());
      for (const Tensor& column : *source) {
        for (auto turn = with.turns.begin();
             Tensor& part : column.index_select(0, rows).split_with_sizes(with.sizes)) {
          turns[*turn++].batch.push_back(std::move(part));
        }
      }
    }
    return turns;
  }

 private:
  using table = std::vector<Tensor>;  // by field, as the model takes them

  struct seat {
    const fold_trainer* fold;
    std::pair<table, table>* tables = nullptr;  // to train on, and held out
    bool held_out = false;
    std::optional<epoch_plan> plan{};
    std::int64_t next = 0;
    std::optional<batch_range<std::vector<Tensor>>> pass{};

    [[nodiscard]] const recipe& steps() const {
      return (held_out ? fold->held_out_queue() : fold->training_queue())->steps();
    }
    [[nodiscard]] table& source() const { return held_out ? tables->second : tables->first; }
  };

  static table load(const member& model, const any_source& source, bool training) {
    std::size_t bytes = 1;
    for (const field& each : source.fields) bytes += dense_bytes(dtype::float64, each.sample_shape);
    const auto size = static_cast<std::int64_t>(((16U << 20U) / bytes) + 1);
    table all;
    for (std::int64_t done = 0;
         const std::vector<Tensor>& batch :
         batches_of(model.queue(source, {.batch_size = std::min(size, source.size)}, training), 0,
                    torch_device())) {
      for (std::size_t f = 0; f != batch.size(); ++f) {
        shape sizes = batch[f].sizes().vec();
        sizes[0] = source.size;
        if (done == 0) all.push_back(batch[f].new_empty(sizes));
        all[f].narrow(0, done, batch[f].size(0)).copy_(batch[f]);
      }
      done += batch[0].size(0);
    }
    return all;
  }

  std::map<std::pair<std::size_t, std::string>, std::pair<table, table>>
      tables_;  // by fold and conversion
  std::vector<seat> seats_;
};

}  // namespace drover::detail::fits
