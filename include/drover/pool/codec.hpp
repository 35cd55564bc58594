#pragma once

namespace drover {

/// Specialise this to let a type of your own cross between processes as one that already can:
///
///     template <> struct drover::codec<vocabulary> {
///       static std::vector<std::string> encode(const vocabulary& v) { return v.words(); }
///       static vocabulary decode(std::vector<std::string> words) { return vocabulary(words); }
///     };
template <class T>
struct codec;

}  // namespace drover
