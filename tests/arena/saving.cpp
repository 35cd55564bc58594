// Saves write only what they should, and replace a file all at once or not at all.

#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <string>

#include <drover/io/detail/atomic_file.hpp>

#include "helpers.hpp"

using namespace arena_tests;
using drover::detail::atomic_file;
using drover::detail::read_text;
namespace fs = std::filesystem;

namespace {

/// Saves 4 MiB over a small file, which must fail with `expected`, and describes what is left.
std::string after_failed_save(const support::scratch& dir, const drover::shared_tensor& large,
                              std::errc expected) {
  drover::save_npy(dir / "x.npy", ints{7});
  try {
    drover::save_npy(dir / "x.npy", large);
  } catch (const drover::file_error& e) {
    if (e.code() != expected) throw;
    return concat(drover::arena().load(dir / "x.npy").item<int>(), " in ",
                  support::entries_in(dir.path()), " file");
  }
  return "saved";
}

}  // namespace

TEST_CASE("saving a view writes only its own elements") {
  const support::scratch dir;
  const auto view = counting({1024, 1024}).slice(0, 1, 3).slice(1, 0, 4, 2).transpose(0, 1);
  drover::save_npy(dir / "a", view);
  drover::save_safetensors(dir / "b", {{"view", view}});
  for (const char* name : {"a", "b"}) {
    CHECK(fs::file_size(dir / name) < 256);
    CHECK(elements(drover::arena().load(dir / name)) == ints{1024, 2048, 1026, 2050});
  }
}

TEST_CASE("large tensors are saved whole, contiguous or not") {
  const support::scratch dir;
  const auto whole = counting({700, 1000});
  const auto view =
      GENERATE_REF(whole, whole.slice(1, 0, 999), whole.reshape({2, -1}).slice(1, 1, 300'000));
  drover::save_npy(dir / "x", view);
  CHECK((bytes_of(drover::arena().load(dir / "x")) == bytes_of(view)));
}

TEST_CASE("what a format cannot hold is refused before the file is touched") {
  const support::scratch dir;
  const drover::arena arena;
  const auto path = dir / "x";
  const auto x = counting({1});
  CHECK_THROWS_WITH(drover::save_npy(path, arena.allocate(dtype::bfloat16, {1})),
                    ContainsSubstring("save_safetensors"));
  CHECK_THROWS_WITH(drover::save_safetensors(path, {{"z", arena.allocate(dtype::complex128, {1})}}),
                    ContainsSubstring("save_npy"));
  CHECK_THROWS_WITH(drover::save_safetensors(path, {{"x", x}, {"x", x}}),
                    ContainsSubstring("taken"));
  CHECK_THROWS_WITH(drover::save_safetensors(path, {{"__metadata__", x}}),
                    ContainsSubstring("taken"));
  CHECK_THROWS_WITH(drover::save_safetensors(path, {{"\xff", x}}), ContainsSubstring("UTF-8"));
  CHECK_THROWS_AS(drover::save_npy(path, counting(shape(65, 1))), drover::file_error);
  CHECK(fs::is_empty(dir.path()));
}

TEST_CASE("a save replaces only an ordinary file") {
  const support::scratch dir;
  REQUIRE(::mkfifo((dir / "pipe").c_str(), 0600) == 0);
  CHECK_THROWS_WITH(drover::save_npy(dir / "pipe", ints{1}), ContainsSubstring("ordinary file"));
  CHECK_THROWS_WITH(drover::save_npy(dir.path(), ints{1}), ContainsSubstring("ordinary file"));
  CHECK_THROWS_WITH(drover::save_npy(dir / "absent/x", ints{1}), ContainsSubstring("No such file"));
  CHECK(fs::is_fifo(dir / "pipe"));
}

TEST_CASE("a save follows a link, keeps permissions and takes the longest name") {
  const support::scratch dir;
  const std::string name(255, 'n');
  constexpr auto mode = fs::perms::owner_read | fs::perms::owner_write | fs::perms::others_read;
  fs::permissions(dir.write(name, "old"), mode);
  fs::create_symlink(name, dir / "latest");
  drover::save_npy(dir / "latest", ints{3});
  CHECK(fs::is_symlink(dir / "latest"));
  CHECK(fs::status(dir / name).permissions() == mode);
  CHECK(drover::arena().load(dir / name).item<int>() == 3);
}

TEST_CASE("a file changes only at the commit, and no stage is left") {
  const auto how =
      GENERATE(atomic_file::staging::nameless_if_possible, atomic_file::staging::named);
  const bool commit = GENERATE(true, false);
  const support::scratch dir;
  const auto path = dir.write("x", "old");
  const std::string fresh(2 * mib, 'n');
  {
    atomic_file file(path, how);
    file.write(fresh);
    CHECK(read_text(path) == "old");
    if (commit) file.commit();
  }
  CHECK((read_text(path) == (commit ? fresh : "old")));
  CHECK(support::entries_in(dir.path()) == 1);
}

TEST_CASE("a kill during a save leaves the old file") {
  const support::scratch dir;
  const auto path = dir.write("x", "old");
  CHECK(support::forked([&] {
          atomic_file file(path);
          file.write(std::string(2 * mib, 'n'));
          return std::to_string(std::raise(SIGKILL));
        }) == concat("signal ", SIGKILL));
  CHECK(read_text(path) == "old");
  if (drover::detail::unique_fd(::open(dir.path().c_str(), O_TMPFILE | O_WRONLY, 0600))) {
    CHECK(support::entries_in(dir.path()) == 1);
  }
}

TEST_CASE("a file size limit is a typed error that leaves the old file") {
  const support::scratch dir;
  const auto large = counting({mib});
  CHECK(support::forked([&] {
          support::lower_limit(RLIMIT_FSIZE, mib);
          return after_failed_save(dir, large, std::errc::file_too_large);
        }) == "7 in 1 file");
}

TEST_CASE("a full disk is a typed error that leaves the old file") {
  const support::scratch dir;
  const std::string outcome = support::forked([&] {
    if (!support::mount_private_tmpfs(dir.path(), "1m")) return support::no_namespaces;
    return after_failed_save(dir, counting({mib}), std::errc::no_space_on_device);
  });
  if (outcome == support::no_namespaces) SKIP(outcome);
  CHECK(outcome == "7 in 1 file");
}
