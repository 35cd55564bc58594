#pragma once

#include "simulator/machine.hpp"

namespace rehearsal {

/// The machine that programs are rehearsed on.
inline simulator::description one_card() {
  return {.cards = {{.bytes = 40 * simulator::GiB}},
          .reserved_bytes = 512 * simulator::MiB,
          .lazy_streams = true};
}

}  // namespace rehearsal
