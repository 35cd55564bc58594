#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <drover/generator.hpp>
#include <drover/os/error.hpp>
#include <drover/os/text.hpp>
#include <drover/prefetch/field.hpp>

namespace drover {

/// A source threw. `what()` names the sample and repeats the message; `rethrow_nested()` throws
/// the original.
class DROVER_VISIBLE sample_error : public error, public std::nested_exception {
 public:
  /// Make it while handling the source's exception, which it nests. `cause` is that one's message.
  sample_error(std::span<const std::int64_t> samples, std::string_view cause)
      : error(detail::concat("cannot read ", name(samples), ": ", cause)),
        samples_(std::make_shared<std::vector<std::int64_t>>(samples.begin(), samples.end())) {}

  /// The sample at fault, or the whole batch if the source fills batches. Behind a subset these
  /// are indices into the source that threw. A `concatenated` gives its own, of the neighbouring
  /// samples that the part was asked for, and nests the part's error.
  [[nodiscard]] std::span<const std::int64_t> samples() const noexcept { return *samples_; }

 private:
  static std::string name(std::span<const std::int64_t> samples) {
    constexpr std::size_t most = 8;
    std::string text = samples.size() == 1 ? "sample " : "the batch of samples ";
    for (std::size_t i = 0; i != std::min(samples.size(), most); ++i) {
      text += detail::concat(i == 0 ? "" : ", ", samples[i]);
    }
    if (samples.size() > most) text += detail::concat(" and ", samples.size() - most, " more");
    return text;
  }

  std::shared_ptr<const std::vector<std::int64_t>> samples_;  // shared, so that copies never throw
};

namespace detail {

template <class>
inline constexpr bool is_field_array = false;
template <std::size_t N>
inline constexpr bool is_field_array<std::array<field, N>> = true;

template <class T>
concept field_array = is_field_array<std::remove_cvref_t<T>>;

template <class Source>
inline constexpr std::size_t field_count =
    // NOLINTNEXTLINE(readability-static-accessed-through-instance): it need not be static
    std::tuple_size_v<std::remove_cvref_t<decltype(std::declval<const Source&>().fields())>>;

struct no_state {};

template <class Source>
auto make_thread_state(const Source& source) {
  if constexpr (requires { source.thread_state(); }) {
    return source.thread_state();
  } else {
    return no_state{};
  }
}

template <class Source>
using thread_state_of = decltype(make_thread_state(std::declval<const Source&>()));

/// Lets a thread's state be of a type that cannot move.
template <class Source>
struct held_state {
  explicit held_state(const Source& source) : state(make_thread_state(source)) {}
  thread_state_of<Source> state;
};

template <class Source, class... State>
concept fills_samples =
    requires(const Source& source, std::int64_t index, field_refs out, generator& random,
             State&... state) { source.fill_sample(index, out, random, state...); };

template <class Source, class... State>
concept fills_batches = requires(const Source& source, std::span<const std::int64_t> indices,
                                 field_refs out, generator& random, State&... state) {
  source.fill_batch(indices, out, random, state...);
};

template <class Source, class... State>
concept fills = fills_samples<Source, State...> || fills_batches<Source, State...>;

}  // namespace detail

/// Where samples come from. Every member is const, and several threads call them at once:
///
///     std::int64_t size();
///     std::array<field, N> fields();
///     void fill_sample(std::int64_t index, field_refs out, generator&);             // either this
///     void fill_batch(std::span<const std::int64_t>, field_refs out, generator&);   // or this
///
/// A fill writes every element of `out`. `fill_batch` may first replace a view with a smaller one
/// over the same memory. If there is a `thread_state()`, each thread calls it once and passes the
/// result to the fill as a last argument. If there is an `overlap()`, it says with how many of the
/// following samples each one shares data, and splits keep that many apart. The loop's own thread
/// runs a user's source or transform only if the queue has no others.
template <class Source>
concept sample_source = std::move_constructible<Source> && requires(const Source& source) {
  { source.size() } -> std::convertible_to<std::int64_t>;
  { source.fields() } -> detail::field_array;
} && (detail::fills<Source> || detail::fills<Source, detail::thread_state_of<Source>>);

namespace detail {

template <sample_source Source>
std::int64_t size_of_source(const Source& source) {
  const auto size = static_cast<std::int64_t>(source.size());
  if (size < 0) fail("a source's size() must not be negative, but is ", size);
  return size;
}

template <class Source>
std::int64_t overlap_of(const Source& source) {
  if constexpr (requires { source.overlap(); }) {
    return static_cast<std::int64_t>(source.overlap());
  } else {
    return 0;
  }
}

/// Keeps `selection` for drover's own sources, whatever members a user's source has.
struct selection_key {};

/// Tells apart subsets of one source, whose samples have the same numbers and may start alike.
template <class Source>
std::uint64_t selection_of(const Source& source) {
  if constexpr (requires { source.selection(selection_key{}); }) {
    return source.selection(selection_key{});
  } else {
    return static_cast<std::uint64_t>(size_of_source(source));
  }
}

template <class Source>
std::uint64_t selection_of_all(const std::vector<Source>& sources) {
  generator digest(sources.size());
  for (const Source& each : sources) {
    digest = digest.fork(static_cast<std::int64_t>(selection_of(each)));
  }
  return digest();
}

/// Keeps `padding` for drover's own sources too.
struct padding_key {
  std::size_t field = 0;
};

/// The element with which a field's rows are padded to the longest in their batch. Empty for a
/// field whose shape does not vary so.
template <class Source>
std::vector<std::byte> padding_of(const Source& source, std::size_t field) {
  if constexpr (requires { source.padding(padding_key{}); }) {
    return source.padding(padding_key{field});
  } else {
    return {};
  }
}

/// Runs `fill`, and adds the samples to what it throws. A lack of memory keeps its type, by which
/// a pool knows to retry.
template <class Fill>
void naming_samples(std::span<const std::int64_t> samples, Fill fill) {
  try {
    fill();
  } catch (const sample_error&) {
    throw;
  } catch (const out_of_memory&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& e) {
    throw sample_error(samples, e.what());
  } catch (...) {
    throw sample_error(samples, "the source threw something that is not a std::exception");
  }
}

/// Fills a batch from a source of either kind.
template <sample_source Source, class... State>
void fill_from(const Source& source, std::span<const std::int64_t> samples, field_refs out,
               generator& random, State&... state) {
  if constexpr (fills_batches<Source, State...>) {
    naming_samples(samples, [&] { source.fill_batch(samples, out, random, state...); });
  } else if constexpr (fills_samples<Source, State...>) {
    std::array<mutable_tensor_ref, field_count<Source>> one;
    for (std::size_t i = 0; i != samples.size(); ++i) {
      const auto row = static_cast<std::int64_t>(i);
      for (std::size_t f = 0; f != one.size(); ++f) one[f] = out[f][row];
      generator own = random.fork(row);
      naming_samples(samples.subspan(i, 1),
                     [&] { source.fill_sample(samples[i], field_refs(one), own, state...); });
    }
  } else {
    fill_from(source, samples, out, random);
  }
}

/// A source with one thread's state.
using source_reader = std::function<void(std::span<const std::int64_t>, field_refs, generator&)>;

/// A source with its type erased.
struct any_source {
  std::int64_t size = 0;
  std::vector<field> fields{};
  std::function<source_reader()> open{};
  bool built_in = false;  ///< whether it is known to run none of the user's code
};

template <sample_source Source>
any_source erase_source(Source source) {
  const auto fields = source.fields();
  any_source erased{.size = size_of_source(source), .fields = {fields.begin(), fields.end()}};
  erased.open = [shared = std::make_shared<const Source>(std::move(source))]() -> source_reader {
    return [shared, own = std::make_shared<held_state<Source>>(*shared)](
               std::span<const std::int64_t> samples, field_refs out, generator& random) {
      fill_from(*shared, samples, out, random, own->state);
    };
  };
  return erased;
}

}  // namespace detail
}  // namespace drover
