#include "vision/drawing/font.h"

#include <iconv.h>
#include <raqm.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "core/check.h"
#include "core/platform/file.h"

// The build embeds the system's copy of the font, so that drawings are the same on any machine.
asm(".pushsection .rodata\n"
    "ferrule_font_begin: .incbin \"" FERRULE_FONT_FILE
    "\"\n"
    "ferrule_font_end:\n"
    ".popsection");
extern "C" [[gnu::visibility("hidden")]] const char ferrule_font_begin[], ferrule_font_end[];

namespace ferrule::vision {
namespace {

// Hinting would make glyphs jump from one size to the next.
constexpr int kLoadFlags = FT_LOAD_NO_HINTING | FT_LOAD_NO_BITMAP;
// FreeType's lengths are in 64ths of a pixel.
constexpr FT_Pos kUnit = 64;
// In ems.
constexpr double kMargin = 0.25;
constexpr double kMaxExtent = 4;

// The glyph's origin is `origin` from the image's top left corner, with y pointing up.
void add_glyph(const raqm_glyph_t& glyph, FT_Vector origin, TextImage& image) {
  FT_Vector fraction{origin.x % kUnit, origin.y % kUnit};
  FT_Set_Transform(glyph.ftface, nullptr, &fraction);
  const FT_Error error = FT_Load_Glyph(glyph.ftface, glyph.index, kLoadFlags | FT_LOAD_RENDER);
  FT_Set_Transform(glyph.ftface, nullptr, nullptr);
  if (error != 0 || glyph.index == 0) image.complete = false;
  if (error != 0) return;
  const FT_GlyphSlotRec& slot = *glyph.ftface->glyph;
  const int64_t left = origin.x / kUnit + slot.bitmap_left;
  const int64_t top = -origin.y / kUnit - slot.bitmap_top;
  const int64_t right = std::min(left + slot.bitmap.width, image.width);
  const int64_t bottom = std::min(top + slot.bitmap.rows, image.height);
  for (int64_t y = std::max<int64_t>(top, 0); y < bottom; ++y) {
    for (int64_t x = std::max<int64_t>(left, 0); x < right; ++x) {
      uint8_t& covered = image.coverage[y * image.width + x];
      covered =
          std::min(covered + slot.bitmap.buffer[(y - top) * slot.bitmap.pitch + x - left], 255);
    }
  }
}

TextImage rasterize(std::span<const raqm_glyph_t> glyphs, double size) {
  const FT_Pos margin = std::lround(kMargin * size * kUnit);
  const FT_Pos most = std::lround(kMaxExtent * size * kUnit);
  FT_Pos advance = 0;
  FT_Pos ascent = 0;
  FT_Pos descent = 0;
  for (const raqm_glyph_t& glyph : glyphs) {
    advance += std::clamp<FT_Pos>(glyph.x_advance, 0, most);
    ascent = std::clamp(glyph.ftface->size->metrics.ascender, ascent, most);
    descent = std::clamp(-glyph.ftface->size->metrics.descender, descent, most);
  }
  TextImage image{.width = (advance + 2 * margin) / kUnit + 1,
                  .height = (ascent + descent) / kUnit};
  image.coverage.resize(image.width * image.height);
  for (FT_Pos pen = margin; const raqm_glyph_t& glyph : glyphs) {
    add_glyph(glyph, {pen + glyph.x_offset, glyph.y_offset - ascent}, image);
    pen += glyph.x_advance;
  }
  return image;
}

}  // namespace

struct Font::Faces {
  // This frees the faces too.
  ~Faces() { FT_Done_FreeType(library); }

  void add(std::string_view bytes) {
    FT_Face face = nullptr;
    if (FT_New_Memory_Face(library, reinterpret_cast<const FT_Byte*>(bytes.data()),
                           std::ssize(bytes), 0, &face) != 0 ||
        !FT_IS_SCALABLE(face)) {
      fail<InputError>("this is not a TrueType or OpenType font with outlines");
    }
    in_order.push_back(face);
  }

  FT_Face with_glyph_for(char32_t character) const {
    const auto has = [&](FT_Face face) { return FT_Get_Char_Index(face, character) != 0; };
    const auto found = std::ranges::find_if(in_order, has);
    return found == in_order.end() ? in_order.front() : *found;
  }

  std::optional<MappedFile> file;
  FT_Library library = nullptr;
  std::vector<FT_Face> in_order;
};

Font::Font(const std::filesystem::path& path) : faces_(std::make_unique<Faces>()) {
  if (FT_Init_FreeType(&faces_->library) != 0) throw std::bad_alloc();
  try {
    if (!path.empty()) faces_->add(faces_->file.emplace(path).bytes());
  } catch (const Error& error) {
    fail<InputError>("{}: {}", path.string(), error.what());
  }
  faces_->add({ferrule_font_begin, ferrule_font_end});
}

Font::~Font() = default;

TextImage Font::render(std::u32string_view line, double size) {
  if (line.empty()) return {};
  for (FT_Face face : faces_->in_order) FT_Set_Char_Size(face, 0, std::lround(size * kUnit), 0, 0);
  const std::unique_ptr<raqm_t, void (*)(raqm_t*)> layout(raqm_create(), raqm_destroy);
  const std::vector<uint32_t> characters(line.begin(), line.end());
  raqm_set_text(layout.get(), characters.data(), characters.size());
  for (size_t i = 0; i < line.size(); ++i) {
    raqm_set_freetype_face_range(layout.get(), faces_->with_glyph_for(line[i]), i, 1);
  }
  raqm_set_freetype_load_flags(layout.get(), kLoadFlags);
  if (!raqm_layout(layout.get())) return {.complete = false};
  size_t count = 0;
  const raqm_glyph_t* glyphs = raqm_get_glyphs(layout.get(), &count);
  return rasterize({glyphs, count}, size);
}

std::u32string code_points(std::string_view utf8) {
  std::u32string result(utf8.size(), U'\0');
  char* in = const_cast<char*>(utf8.data());
  char* out = reinterpret_cast<char*>(result.data());
  size_t in_left = utf8.size();
  size_t out_left = sizeof(char32_t) * result.size();
  iconv_t converter = iconv_open("WCHAR_T", "UTF-8");
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  result.resize(result.size() - out_left / sizeof(char32_t));
  std::ranges::replace_if(result, [](char32_t c) { return c < U' '; }, U' ');
  return result;
}

}  // namespace ferrule::vision
