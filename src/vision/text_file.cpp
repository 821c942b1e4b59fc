#include "vision/text_file.h"

#include <iconv.h>

#include <algorithm>

#include "core/check.h"
#include "core/platform/file.h"

namespace ferrule::vision {
namespace {

constexpr size_t kMaxBytes = size_t{64} << 20;

std::string to_utf8(std::string_view bytes) {
  const bool wide = bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
  std::string result(2 * bytes.size(), '\0');
  char* in = const_cast<char*>(bytes.data());
  char* out = result.data();
  size_t in_left = bytes.size();
  size_t out_left = result.size();
  iconv_t converter = iconv_open("UTF-8", wide ? "UTF-16" : "UTF-8");
  if (reinterpret_cast<intptr_t>(converter) == -1) fail<Error>("this system cannot decode UTF-16");
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  result.resize(std::min(result.size() - out_left, result.find('\0')));
  if (in_left > 0 || result.data() + result.size() != out) {
    fail<Error>("line {} is not UTF-8 text\nhint: save the file as UTF-8",
                std::ranges::count(result, '\n') + 1);
  }
  return result;
}

// Text that was copied from Markdown may have kept the lines around its code block.
std::string without_fence(const std::string& source) {
  const size_t start = source.find('\n') + 1;
  const size_t end = source.rfind("\n```");
  const bool fenced = source.starts_with("```") && end != source.npos && end >= start &&
                      source.find_first_not_of("` \n", end) == source.npos;
  return fenced ? source.substr(start, end + 1 - start) : source;
}

}  // namespace

std::string read_text(const std::filesystem::path& path) try {
  const MappedFile file(path);
  if (file.bytes().size() > kMaxBytes) fail<Error>("the file passes {} bytes", kMaxBytes);
  const std::string all = to_utf8(file.bytes());
  std::string result;
  for (size_t i = all.starts_with("\ufeff") ? 3 : 0; i < all.size(); ++i) {
    if (all[i] != '\r') {
      result += all[i];
    } else if (all[i + 1] != '\n') {
      result += '\n';
    }
  }
  return without_fence(result);
} catch (const Error& error) {
  fail<InputError>("{}", error.what());
}

}  // namespace ferrule::vision
