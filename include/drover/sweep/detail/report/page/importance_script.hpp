#pragma once

#include <string_view>

namespace drover::detail::trials {

/// Each parameter's importance: how much worse a forest predicts ranks once it is shuffled.
inline constexpr std::string_view importance_script = R"js(
/** Numbers from 0 to 1, the same on every load. */
function seededRandom() {
  let state = 0x9e3779b9;
  return () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) / 2 ** 32;
  };
}

/** The rank of each score from 0 to 1, so that outliers count for no more. Ties share theirs. */
function ranksOf(values) {
  const sums = new Map();
  [...values].sort((a, b) => a - b).forEach((value, i) => {
    const [sum, count] = sums.get(value) ?? [0, 0];
    sums.set(value, [sum + i, count + 1]);
  });
  return values.map(value => sums.get(value)[0] / sums.get(value)[1] / values.length);
}

/** Regression trees with random splits, each grown on two thirds of the samples. */
class Forest {
  /** A feature has a value for each sample, or null. With `names`, its values have no order. */
  constructor(features, targets) {
    this.features = features;
    this.targets = targets;
    this.random = seededRandom();
  }

  pick(items) {
    return items[Math.floor(this.random() * items.length)];
  }

  meanOf(samples) {
    return samples.reduce((sum, i) => sum + this.targets[i], 0) / samples.length;
  }

  /** The best of a few random splits of each feature; null if none divides the samples. */
  bestSplit(columns, samples) {
    const mean = this.meanOf(samples);
    let best = null;
    for (let tries = 0; tries < 3 * columns.length; ++tries) {
      const feature = tries % columns.length;
      const column = columns[feature];
      const pivot = column[this.pick(samples)];
      const goesLeft = this.features[feature].names ? x => x === pivot : x => x <= pivot;
      let [count, sum] = [0, 0];
      for (const i of samples) {
        if (!goesLeft(column[i])) continue;
        count += 1;
        sum += this.targets[i] - mean;
      }
      if (count < 2 || samples.length - count < 2) continue;
      const gain = sum * sum / (count * (samples.length - count));
      if (gain > (best?.gain ?? 0)) best = {feature, goesLeft, gain};
    }
    return best;
  }

  /** Returns a function that predicts from `valueOf(feature)`. */
  grow(columns, samples, depth = 0) {
    const split = depth < 9 && samples.length >= 4 && this.bestSplit(columns, samples);
    if (!split) {
      const mean = this.meanOf(samples);
      return () => mean;
    }
    const {feature, goesLeft} = split;
    const [left, right] = [true, false].map(side =>
      this.grow(columns, samples.filter(i => goesLeft(columns[feature][i]) === side), depth + 1));
    return valueOf => (goesLeft(valueOf(feature)) ? left : right)(valueOf);
  }

  /** Gaps are filled at random, or a setting of one optimiser would stand in for its choice. */
  filledColumns() {
    return this.features.map(({values}) => {
      const present = values.filter(value => value !== null);
      return values.map(value => value ?? this.pick(present));
    });
  }

  /** On samples that a tree has not seen: the share of the variance that the forest explains, and
      the error that shuffling each feature adds. */
  assess(trees) {
    const all = [...this.targets.keys()];
    const predictions = all.map(() => []);
    const losses = this.features.map(() => 0);
    for (let tree = 0; tree < trees; ++tree) {
      const columns = this.filledColumns();
      const seen = all.map(() => this.random() < 2 / 3);
      if (!seen.includes(true)) continue;
      const predict = this.grow(columns, all.filter(i => seen[i]));
      for (const i of all.filter(each => !seen[each])) {
        const prediction = predict(feature => columns[feature][i]);
        predictions[i].push(prediction);
        for (const shuffled of losses.keys()) {
          const other = this.pick(all);
          const guess = predict(feature => columns[feature][feature === shuffled ? other : i]);
          losses[shuffled] += (guess - this.targets[i]) ** 2 - (prediction - this.targets[i]) ** 2;
        }
      }
    }
    const mean = this.meanOf(all);
    const errorOf = guess => all.reduce((sum, i) => sum + (guess(i) - this.targets[i]) ** 2, 0);
    const error = errorOf(i => predictions[i].reduce((a, b) => a + b, 0) / predictions[i].length);
    return {explained: 1 - error / errorOf(() => mean), losses};
  }
}

/** `{explained, rough, shares}`, or the reason why there are none. Filters do not change it. */
function measureImportance() {
  if (sweep.lineage.length > 0) {
    return 'There is none for a population: a fork owes its score to its forebears\' settings too.';
  }
  const rows = sampled(allRows.filter(row => scores[row] !== null), 1000);
  if (rows.length < 12) return 'It takes at least 12 scores to tell.';
  const isWholeList = each => !isPartOfList(each) &&
    dimensions.some(part => isPartOfList(part) && part.name.startsWith(`${each.name}.`));
  const used = dimensions.filter(each => !isWholeList(each));
  const features = used.map(({names, cells}) => ({names, values: rows.map(row => cells[row])}));
  const forest = new Forest(features, ranksOf(rows.map(row => scores[row])));
  const {explained, losses} = forest.assess(Math.round(clamp(30000 / rows.length, 40, 300)));
  const total = losses.reduce((sum, loss) => sum + Math.max(loss, 0), 0);
  if (!(explained >= 0.1 && total > 0)) return 'The parameters do not predict these scores.';
  const shares = used.map(({name}, i) => ({name, share: Math.max(losses[i], 0) / total}));
  return {explained, rough: rows.length < 100, shares: shares.sort((a, b) => b.share - a.share)};
}

function drawImportance() {
  if (dimensions.length === 0 || !scores.some(isNumber)) return;
  const found = measureImportance();
  if (!found.shares) return byId('importance').replaceChildren(note(found));
  const percent = share => `${Math.round(100 * share)}%`;
  const bars = found.shares.flatMap(({name, share}) => [
    html('span', {}, name),
    html('span', {class: 'bar', style: `width: ${100 * share / found.shares[0].share}%`}),
    html('span', {class: 'number'}, percent(share)),
  ]);
  byId('importance').replaceChildren(
    html('div', {class: 'bars'}, bars),
    note('Each parameter\'s share in predicting a trial\'s rank, over the whole sweep. Together ' +
         `they explain ${percent(found.explained)} of the variance, on trials held out. `,
         found.rough ? 'With so few trials, the smaller shares may be chance.' : ''));
}
)js";

}  // namespace drover::detail::trials
