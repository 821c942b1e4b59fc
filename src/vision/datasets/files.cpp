#include "vision/datasets/files.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/check.h"
#include "core/interrupt.h"
#include "core/platform/file.h"
#include "formats/picture/codecs.h"
#include "formats/picture/folders.h"
#include "vision/text_file.h"

namespace ferrule::vision {
namespace {

constexpr std::string_view kSeparators = " \t,;|";

std::string with_slashes(std::string name) {
  std::ranges::replace(name, '\\', '/');
  return name;
}

// A name may have spaces and commas, so it is known to end only by its extension.
std::optional<std::pair<std::string, std::string_view>> split_entry(std::string_view line) {
  line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
  const size_t quotes = line.starts_with('"') ? 1 : 0;
  for (size_t end = quotes; end <= line.size(); ++end) {
    if (end < line.size() &&
        (quotes > 0 ? line[end] != '"' : kSeparators.find(line[end]) == line.npos))
      continue;
    const std::string name(line.substr(quotes, end - quotes));
    if (picture::has_picture_extension(name))
      return {{name, line.substr(std::min(end + quotes + 1, line.size()))}};
  }
  return std::nullopt;
}

bool is_table(const fs::path& file) {
  return picture::extension_of(file) == ".csv" || picture::extension_of(file) == ".tsv";
}

// Without a spreadsheet's quotes and empty cells.
std::string first_cell(std::string_view row) {
  if (!row.starts_with('"')) return std::string(row.substr(0, row.find_last_not_of(",;\t") + 1));
  std::string cell;
  for (size_t i = 1; i < row.size(); ++i) {
    // A quote within the cell is doubled.
    if (row[i] == '"') {
      if (!row.substr(i + 1).starts_with('"')) break;
      ++i;
    }
    cell += row[i];
  }
  return cell;
}

bool is_list(const fs::path& file) {
  if (picture::extension_of(file) != ".txt" && !is_table(file)) return false;
  if (!is_file(file) || file.filename() == "fileState.txt") return false;  // PPOCRLabel's own.
  std::string start(MappedFile(file).bytes().substr(0, 1024));
  std::erase(start, '\0');  // UTF-16
  std::ranges::replace(start, '\r', '\n');
  for (size_t at = 0, end = 0; at < start.size(); at = end + 1) {
    end = std::min(start.find('\n', at), start.size());
    const auto entry = split_entry(std::string_view(start).substr(at, end - at));
    if (entry && !trimmed(entry->second).empty()) return true;
  }
  return false;
}

}  // namespace

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored) && !is_folder(path);
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

fs::path folder_of(const fs::path& path) { return (path / "..").lexically_normal(); }

std::optional<fs::path> first_folder(const fs::path& parent,
                                     std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (is_folder(parent / name)) return parent / name;
  }
  return std::nullopt;
}

fs::path validation_part(const fs::path& folder) {
  return first_folder(folder, {"val", "valid", "validation", "val2017", "test"}).value_or(folder);
}

fs::path choose_file(Paths candidates, std::initializer_list<const char*> hints) {
  for (const char* hint : hints) {
    const auto lacks = [&](const fs::path& file) {
      return file.filename().string().find(hint) == std::string::npos;
    };
    if (!std::ranges::all_of(candidates, lacks)) std::erase_if(candidates, lacks);
  }
  if (candidates.size() == 1) return candidates[0];
  const std::vector<std::string> names(candidates.begin(), candidates.end());
  fail<InputError>("the labels may be in any of {}\nhint: give one of them as the data",
                   join(names, ", "));
}

std::string_view trimmed(std::string_view line) {
  line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
  return line.substr(0, line.find_last_not_of(" \t") + 1);
}

std::optional<double> parse_number(std::string_view word) {
  double number = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
  if (error != std::errc() || end != word.end() || !std::isfinite(number)) return std::nullopt;
  return number;
}

std::optional<int64_t> parse_class(std::string_view word) {
  const double number = parse_number(word).value_or(-1);
  if (number < 0 || number > INT32_MAX || number != std::floor(number)) return std::nullopt;
  return static_cast<int64_t>(number);
}

void for_each_line(const fs::path& file, const std::function<void(std::string_view)>& take) {
  size_t number = 0;
  try {
    const std::string all = read_text(file);
    for (size_t start = 0, end = 0; start < all.size(); start = end + 1) {
      check_interrupt();
      ++number;
      end = std::min(all.find('\n', start), all.size());
      const std::string_view line = std::string_view(all).substr(start, end - start);
      if (line.find_first_not_of(kSeparators) != line.npos) take(line);
    }
  } catch (const Error&) {
    rethrow_in(number == 0 ? file.string() : text("{}: line {}", file.string(), number));
  }
}

fs::path pictures_folder(const fs::path& file, const fs::path& name, const fs::path& given) {
  if (!given.empty()) return given;
  const auto holds = [&](const fs::path& folder) { return is_file(folder / with_slashes(name)); };
  fs::path home = folder_of(file);
  const fs::path above = folder_of(home);
  if (holds(home)) return home;
  // Splits may repeat their pictures' names, so a folder that the file is named for goes first.
  Paths found;
  for (const fs::path& parent : {home, home / "images", above, above / "images"}) {
    std::error_code ignored;
    if (holds(parent)) found.push_back(parent);
    for (const fs::path& folder : fs::directory_iterator(parent, ignored)) {
      if (holds(folder)) found.push_back(folder);
    }
    const auto named = std::ranges::find_if(found, [&](const fs::path& folder) {
      return folder.has_filename() &&
             file.stem().string().find(folder.filename()) != std::string::npos;
    });
    if (named != found.end()) return *named;
    if (found.size() == 1) return found[0];
    if (found.size() > 1) break;
  }
  fail<InputError>("{}\nhint: give the pictures' folder as the option 'pictures', or --pictures",
                   found.empty() ? text("there is no picture {} in {} or the folders around it",
                                        name.string(), home.string())
                                 : text("both {} and {} have a picture {}", found[0].string(),
                                        found[1].string(), name.string()));
}

fs::path picture_in(const fs::path& folder, std::string name) {
  if (!is_file(folder / name)) name = with_slashes(name);
  const fs::path path = (folder / name).lexically_normal();
  if (!is_file(path)) fail<InputError>("there is no picture {}", path.string());
  return path;
}

std::optional<fs::path> find_list(const fs::path& path) {
  if (!is_folder(path)) {
    const std::string extension = picture::extension_of(path);
    const bool is_other = extension == ".json" || extension == ".yaml" || extension == ".yml";
    return is_other || picture::has_picture_extension(path) ? std::nullopt : std::optional(path);
  }
  Paths lists = entries_of(path);
  std::erase_if(lists, std::not_fn(is_list));
  if (lists.empty()) return std::nullopt;
  return choose_file(lists, {"val", "test"});
}

void read_list(const fs::path& file, const fs::path& pictures,
               const std::function<void(const fs::path&, const std::string&)>& take) {
  fs::path folder;
  for_each_line(file, [&](std::string_view line) {
    const auto entry = split_entry(line);
    const bool is_heading = !entry && folder.empty() && is_table(file);
    if (is_heading || (!entry && line.starts_with('#'))) return;
    if (!entry) fail<InputError>("expected a picture's name and its label, not '{:.60}'", line);
    if (folder.empty()) folder = pictures_folder(file, entry->first, pictures);
    take(picture_in(folder, entry->first),
         is_table(file) ? first_cell(entry->second) : std::string(entry->second));
  });
}

}  // namespace ferrule::vision
