// Epochs over mapped files that hold four times the memory which this process is allowed.

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include <drover/arena.hpp>
#include <drover/os/limits.hpp>
#include <drover/prefetch.hpp>

#include "harness/side.hpp"

namespace {
namespace mapped {

constexpr std::int64_t files = 64;
constexpr std::int64_t rows_in_file = 4096;
constexpr std::int64_t columns = 1024;
constexpr std::int64_t all_rows = files * rows_in_file;
constexpr auto all_bytes = static_cast<std::uint64_t>(all_rows * columns) * sizeof(float);

/// Each row is its number and then noise, which no file system can compress. The files are deleted
/// once they are mapped, so that nothing stays behind.
auto make_dataset(const std::filesystem::path& folder) {
  const drover::arena arena;
  const drover::writable_tensor table = arena.allocate<float>({rows_in_file, columns});
  drover::generator random(1);
  std::ranges::generate(table.values<float>(),
                        [&] { return static_cast<float>(random.uniform()); });
  const std::filesystem::path path = folder / "mapped_data.npy";
  std::vector<drover::row_source<1>> parts;
  for (std::int64_t first = 0; first != all_rows; first += rows_in_file) {
    for (std::int64_t row = 0; row != rows_in_file; ++row) {
      table.view<float, 2>()(row, 0) = static_cast<float>(first + row);
    }
    drover::save_npy(path, table);
    parts.push_back(drover::rows(arena.map(path)));
    std::filesystem::remove(path);
  }
  return drover::concatenated(std::move(parts));
}

double bytes_read_from_disk() {
  using namespace drover::detail;
  return static_cast<double>(table_value(read_text("/proc/self/io"), "read_bytes").value_or(0));
}

/// Seconds and megabytes read from the disk, for the first `1 / Share` of an epoch. The argument is
/// a folder on that disk.
template <class Order, int Share>
void run_epochs(bench::arguments given) {
  const std::uint64_t allowed = drover::detail::memory_gauge().read().total;
  bench::check(allowed * 4 == all_bytes, "a memory limit of a quarter of the data");
  drover::prefetch_queue batches{make_dataset(given[0]), {.batch_size = 256}, Order{}};
  const std::string setting =
      drover::detail::concat(drover::detail::human_bytes(all_bytes), " in ", files, " files, ",
                             drover::detail::human_bytes(allowed), " of memory");
  int epoch = 0;
  bench::serve(setting, [&](bench::round /*kind*/) {
    const double read_before = bytes_read_from_disk();
    const bench::stopwatch watch;
    std::int64_t seen = 0;
    for (const auto& batch : batches.epoch(epoch++)) {
      const auto rows = batch[0].template view<float, 2>();
      for (std::int64_t row = 0; const std::int64_t sample : batch.samples()) {
        bench::check(rows(row++, 0) == static_cast<float>(sample), "the rows of the batch");
      }
      seen += batch.size();
      if (seen == all_rows / Share) break;
    }
    const double seconds = watch.seconds();
    const double read = bytes_read_from_disk() - read_before;
    bench::check(read > 0.7 * all_bytes / Share, "most of the data to come from the disk");
    return bench::figures{seconds, read / 1e6};
  });
}

const std::array sides{bench::side("mapped_by_blocks", run_epochs<drover::block_shuffled, 1>),
                       bench::side("mapped_in_order", run_epochs<drover::sequential, 1>),
                       bench::side("mapped_shuffled", run_epochs<drover::shuffled, 128>)};

}  // namespace mapped
}  // namespace
