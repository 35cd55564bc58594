#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include <drover/os/text.hpp>

// Names the files that people try to load by mistake, and says how to convert each.
namespace drover::detail {

struct foreign_format {
  std::size_t at;  ///< where `magic` starts
  std::string_view magic;
  std::string_view hint;  ///< more text that the start of the file must hold
  std::string_view kind;
  std::string_view remedy;
};

/// The first match wins.
inline constexpr auto foreign_formats = [] {
  using namespace std::string_view_literals;
  constexpr auto zip = "PK\3\4"sv;
  constexpr auto checkpoint = "a PyTorch file from torch.save or torch::save"sv;
  constexpr auto from_torch =
      "Convert it with safetensors.torch.save_file(torch.load(path), 'x.safetensors'), or for one "
      "tensor numpy.save('x.npy', torch.load(path).numpy())"sv;
  constexpr auto from_excel =
      "Convert it with numpy.save('x.npy', pandas.read_excel(path).to_numpy('float32'))"sv;
  constexpr auto from_pickle =
      "If you trust it, convert it with numpy.save('x.npy', pickle.load(open(path, 'rb')))"sv;
  constexpr auto from_images =
      "Convert your images with numpy.save('x.npy', [numpy.asarray(PIL.Image.open(p)) for p in "
      "paths])"sv;
  constexpr auto from_idx =
      "Convert it with numpy.save('x.npy', idx2numpy.convert_from_file(path))"sv;
  constexpr auto download = "Download the file itself, not the page that links to it"sv;
  return std::to_array<foreign_format>({
      {0, zip, "data.pkl", checkpoint, from_torch},
      {0, zip, "/data/0", checkpoint, from_torch},
      {0, zip, "[Content_Types].xml", "an Excel or other Office file", from_excel},
      {0, zip, "docProps/", "an Excel or other Office file", from_excel},
      {0, "PK", "\3\4", "a ZIP archive", "Unzip it and load the files inside"},
      {0, "\x80\x02\x8a\x0a\x6c\xfc", "", checkpoint, from_torch},
      {0, "\x80\x02", "", "a Python pickle", from_pickle},
      {0, "\x80\x03", "", "a Python pickle", from_pickle},
      {0, "\x80\x04", "", "a Python pickle", from_pickle},
      {0, "\x80\x05", "", "a Python pickle", from_pickle},
      {0, "\x89HDF", "", "an HDF5 file",
       "Convert it with numpy.save('x.npy', h5py.File(path)[name][...])"},
      {0, "MATLAB ", "MAT-file", "a MATLAB file",
       "Convert it with numpy.save('x.npy', scipy.io.loadmat(path)[name])"},
      {0, "PAR1", "", "a Parquet file",
       "Convert it with numpy.save('x.npy', pandas.read_parquet(path).to_numpy('float32'))"},
      {0, "ARROW1", "", "an Arrow or Feather file",
       "Convert it with numpy.save('x.npy', pandas.read_feather(path).to_numpy('float32'))"},
      {0, "\xd0\xcf\x11\xe0", "", "an Excel or other Office file", from_excel},
      {0, "\x1f\x8b", "", "compressed with gzip", "Unpack it with gunzip"},
      {0, "BZh", "1AY&SY", "compressed with bzip2", "Unpack it with bunzip2"},
      {0,
       "\xfd"
       "7zXZ",
       "", "compressed with xz", "Unpack it with unxz"},
      {0, "\x28\xb5\x2f\xfd", "", "compressed with zstd", "Unpack it with unzstd"},
      {257, "ustar", "", "a tar archive", "Unpack it with tar -xf and load the files inside"},
      {0, "\x89PNG", "", "a PNG image", from_images},
      {0, "\xff\xd8\xff", "", "a JPEG image", from_images},
      {0, "GIF8", "", "a GIF image", from_images},
      {0, "II*\0"sv, "", "a TIFF image", from_images},
      {0, "MM\0*"sv, "", "a TIFF image", from_images},
      {0, "RIFF", "WEBP", "a WebP image", from_images},
      {0, "RIFF", "WAVE", "WAV audio",
       "Convert it with numpy.save('x.npy', scipy.io.wavfile.read(path)[1])"},
      {0, "\0\0\x08\x01"sv, "", "an IDX file, as MNIST uses", from_idx},
      {0, "\0\0\x08\x03"sv, "", "an IDX file, as MNIST uses", from_idx},
      {0, "version https://git-lfs", "", "a Git LFS pointer, not the data",
       "Fetch the data with `git lfs pull`"},
      {0, "", "NUMPY\1", "a .npy file that was altered, perhaps by being handled as text",
       "Copy it again in binary mode"},
      {0, "<", "html", "a web page", download},
      {0, "<", "HTML", "a web page", download},
  });
}();

/// True for UTF-16 with a byte order mark, and for any encoding that extends ASCII.
inline bool looks_like_text(std::string_view start) {
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) return true;
  constexpr std::string_view allowed = "\t\n\f\r\x1a";
  return std::ranges::all_of(start, [&](char c) {
    return static_cast<unsigned char>(c) >= ' ' || allowed.find(c) != std::string_view::npos;
  });
}

/// Says what a file that begins with `start` is, given that drover cannot read it.
inline std::string describe_foreign_file(std::string_view start) {
  if (start.empty()) return "it is empty. Copy or save it again";
  const auto verdict = [](std::string_view kind, std::string_view remedy) {
    return concat("it is ", kind, "; drover reads .npy, .npz and safetensors. ", remedy);
  };
  for (const foreign_format& format : foreign_formats) {
    if (start.size() > format.at && start.substr(format.at).starts_with(format.magic) &&
        start.find(format.hint) != std::string_view::npos) {
      return verdict(format.kind, format.remedy);
    }
  }
  if (!looks_like_text(start)) {
    return verdict("damaged or of an unknown kind",
                   "If it holds bare numbers, convert it with numpy.save('x.npy', "
                   "numpy.fromfile(path, dtype).reshape(shape))");
  }
  if (start.starts_with('{') || start.starts_with('[')) {
    return verdict("JSON text", "Convert it with numpy.save('x.npy', json.load(open(path)))");
  }
  return verdict("CSV or other text",
                 "Convert it with numpy.save('x.npy', pandas.get_dummies(pandas.read_csv(path)."
                 "filter(regex='^(?!Unnamed)')).to_numpy('float64')), which gives each category of "
                 "a text column a column of its own. First drop any names or dates that are no "
                 "categories. Add header=None if it has no column names");
}

}  // namespace drover::detail
