// Choosing a picture file's format, and bounding its size.
#include <algorithm>
#include <cctype>

#include "core/check.h"
#include "core/platform/file.h"
#include "formats/picture/codecs.h"

namespace ferrule {
namespace picture {
namespace {

constexpr int64_t kMaxSide = 65'535;

struct Reader {
  Size (*size)(std::string_view bytes);
  Decoded (*read)(std::string_view bytes, int64_t max_pixels);
};

Reader reader_for(std::string_view bytes) {
  if (bytes.starts_with("\xff\xd8\xff")) return {jpeg_size, read_jpeg};
  if (bytes.starts_with("\x89PNG\r\n\x1a\n")) return {png_size, read_png};
  if (bytes.starts_with("BM")) return {bmp_size, read_bmp};
  if (bytes.starts_with("RIFF") && bytes.substr(0, 12).ends_with("WEBP")) {
    return {webp_size, read_webp};
  }
  fail<InputError>("{}", bytes.empty() ? "the picture's file is empty"
                                       : "this is not a JPEG, PNG or BMP picture, nor WebP");
}

using Writer = std::string (*)(const Tensor& pixels);

Writer writer_for(const std::filesystem::path& path) {
  const std::string extension = extension_of(path);
  if (extension == ".png") return write_png;
  if (extension == ".jpg" || extension == ".jpeg") return write_jpeg;
  if (extension == ".bmp") return write_bmp;
  fail<InputError>("cannot write {}: the name must end in .png, .jpg, .jpeg or .bmp",
                   path.string());
}

}  // namespace

Size stored_size(std::string_view bytes, int64_t max_pixels) {
  const Size size = reader_for(bytes).size(bytes);
  check_size(size.width, size.height, max_pixels);
  return size;
}

void check_size(int64_t width, int64_t height, int64_t max_pixels) {
  if (std::min(width, height) < 1 || std::max(width, height) > kMaxSide) {
    fail<InputError>("the picture is {}x{}, but each side must be from 1 to {}", width, height,
                     kMaxSide);
  }
  if (width * height > max_pixels) {
    fail<InputError>(
        "the picture is {}x{}, past the limit of {} pixels\n"
        "hint: if it is trusted, raise the option 'max_pixels', or --max-pixels",
        width, height, max_pixels);
  }
}

void check_pixels(const Tensor& pixels, int64_t max_pixels) {
  if (!pixels || pixels.device().kind != Device::Host) {
    fail<InputError>("a picture must be a tensor in host memory");
  }
  const Shape& shape = pixels.shape();
  if (pixels.dtype() != DType::UInt8 || shape.size() < 2 || shape.size() > 3 ||
      channels_of(pixels) < 1 || channels_of(pixels) > 4) {
    const bool planar = shape.size() == 3 && shape[0] == 3 && shape[2] > 4;
    fail<InputError>(
        "a picture must be uint8[height,width,3], or that with alpha, or grey, but this is {}{}",
        pixels, planar ? "\nhint: the channels seem to be first; transpose with (1, 2, 0)" : "");
  }
  check_size(shape[1], shape[0], max_pixels);
}

std::string extension_of(const std::filesystem::path& path) {
  std::string extension = path.extension();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return extension;
}

bool has_picture_extension(const std::filesystem::path& path) {
  constexpr std::string_view kExtensions[] = {".jpg",  ".jpeg", ".jpe", ".jfif", ".png",  ".bmp",
                                              ".webp", ".gif",  ".tif", ".tiff", ".heic", ".avif"};
  return std::ranges::find(kExtensions, extension_of(path)) != std::end(kExtensions);
}

}  // namespace picture

Tensor decode_picture(std::string_view bytes, int64_t max_pixels) try {
  return picture::turn_upright(picture::reader_for(bytes).read(bytes, max_pixels));
} catch (const std::exception&) {
  rethrow_in("");
}

Tensor load_picture(const std::filesystem::path& path, int64_t max_pixels) try {
  return decode_picture(MappedFile(path).bytes(), max_pixels);
} catch (const Error& error) {
  fail<InputError>("{}: {}", path.string(), error.what());
}

void save_picture(const std::filesystem::path& path, const Tensor& picture) try {
  picture::check_pixels(picture);
  const picture::Writer write = picture::writer_for(path);
  AtomicFile file(path, /*durable=*/false);
  file.write(write(picture));
  file.commit();
} catch (const std::exception&) {
  rethrow_in("");
}

}  // namespace ferrule
