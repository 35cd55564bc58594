#pragma once

namespace drover::detail {

/// When a file reaches the disk: before it takes its name, or with the next `sync_file_system`.
enum class syncing : bool { now, later };

}  // namespace drover::detail
