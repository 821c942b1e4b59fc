#include "backends/cuda/device/choices.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <charconv>
#include <cstdlib>

#include "core/check.h"
#include "core/platform/file.h"

namespace ferrule::cuda {
namespace {

// An entry is this digest of the rest, and then lines: the key, the seconds or nothing, the recipe.
std::string digest_of(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return text("{:016x}{:016x}", hash.high64, hash.low64);
}
constexpr size_t kDigestLength = 32;

}  // namespace

std::filesystem::path ChoiceFolder::usual_path() {
  for (const auto& [variable, below] : {std::pair("XDG_CACHE_HOME", ""), {"HOME", ".cache"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != 0)
      return std::filesystem::path(value) / below / "ferrule/cuda";
  }
  return {};
}

std::filesystem::path ChoiceFolder::path_of(const std::string& key) const {
  return folder_ / digest_of(key);
}

std::optional<Choice> ChoiceFolder::find(const std::string& key) const try {
  if (folder_.empty()) return std::nullopt;
  const MappedFile file(path_of(key));
  if (file.bytes().size() < kDigestLength) return std::nullopt;
  std::string_view rest = file.bytes().substr(kDigestLength);
  if (!file.bytes().starts_with(digest_of(rest)) || !rest.starts_with("\n" + key + "\n")) {
    return std::nullopt;
  }
  rest.remove_prefix(key.size() + 2);
  const size_t end = rest.find('\n');
  if (end == std::string_view::npos) return std::nullopt;
  Choice choice{.recipe = std::string(rest.substr(end + 1))};
  if (end > 0) std::from_chars(&rest[0], &rest[end], choice.seconds.emplace());
  return choice;
} catch (const Error&) {
  return std::nullopt;
}

bool ChoiceFolder::store(const std::string& key, const Choice& choice) const try {
  if (folder_.empty()) return false;
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  const std::string rest =
      text("\n{}\n{}\n", key, choice.seconds ? text("{}", *choice.seconds) : "") + choice.recipe;
  AtomicFile file(path_of(key), false);
  file.write(digest_of(rest) + rest);
  file.commit();
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace ferrule::cuda
