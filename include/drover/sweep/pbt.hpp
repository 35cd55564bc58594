#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <drover/generator.hpp>
#include <drover/os/error.hpp>
#include <drover/sweep/search_space.hpp>

namespace drover {

namespace detail::trials {
struct search_access;
}

/// How a population is made, and how it changes.
struct pbt_options {
  /// How many configs train side by side. There may be more of them than workers.
  std::size_t members = 8;
  /// The members are ranked each time that they have run this many epochs more.
  int interval = 1;
  /// This share of them, the worst, is then replaced by forks of as many of the best. It is above 0
  /// and at most a half, and at least one member is replaced.
  double replaced_share = 0.25;
  /// A fork multiplies or divides each number of its parent's config by about this. It is above 1.
  double factor = 1.2;
  /// The probability that a fork draws a dimension afresh instead.
  double redraw_chance = 0.25;
  /// Decides the first members, and every change.
  std::uint64_t seed = 0;
};

/// Population-based training, as the search of a sweep whose trials have checkpoints. A fork is a
/// new trial that goes on from a better one's checkpoint, with the dimensions of `space` changed.
/// So those must not decide the model's shape. Throws `error` for options that make no sense. A
/// fork inherits no curves by step, and if it only inherited its score, it ranks after the trial
/// that earned it. It takes any parameter group that its parent added in training.
template <class Config>
class pbt {
 public:
  /// Draws the first members from `space`.
  explicit pbt(search_space<Config> space, const pbt_options& options = {})
      : space_(std::move(space)), options_(options) {
    check(options.members);
    const generator random(options.seed);
    for (std::int64_t i = 0; members_.size() != options.members; ++i) {
      members_.push_back(space_.sample(random.fork(i)));
    }
  }

  /// Starts with these members, in place of `options.members` drawn ones. They may differ outside
  /// `space` too, in their widths say; a fork has those fields from its parent.
  pbt(search_space<Config> space, const pbt_options& options, std::vector<Config> members)
      : space_(std::move(space)), options_(options), members_(std::move(members)) {
    check(members_.size());
  }

 private:
  friend detail::trials::search_access;

  [[nodiscard]] auto logarithmic_pairs() const { return space_.space_.logarithmic_pairs(); }

  void check(std::size_t members) const {
    using detail::fail;
    constexpr std::size_t most_members = 100'000;
    if (members < 2 || members > most_members) {
      fail("a population needs from 2 to ", most_members, " members, not ", members);
    }
    if (options_.interval < 1) fail("a population's interval must be 1 epoch or more");
    if (!(options_.replaced_share > 0) || options_.replaced_share > 0.5) {
      fail("pbt_options::replaced_share must be above 0 and at most 0.5, not ",
           options_.replaced_share);
    }
    if (!std::isfinite(options_.factor) || options_.factor <= 1) {
      fail("pbt_options::factor must be above 1, not ", options_.factor);
    }
    if (!(options_.redraw_chance >= 0) || options_.redraw_chance > 1) {
      fail("pbt_options::redraw_chance is a probability, from 0 to 1, not ",
           options_.redraw_chance);
    }
  }

  search_space<Config> space_;
  pbt_options options_;
  std::vector<Config> members_;
};

}  // namespace drover
