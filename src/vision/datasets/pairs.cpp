// Pictures whose truth is a picture too: a mask, a matte, or the clean or larger original.
#include <algorithm>
#include <regex>

#include "core/check.h"
#include "core/interrupt.h"
#include "core/platform/file.h"
#include "formats/picture/codecs.h"
#include "formats/picture/folders.h"
#include "vision/datasets/class_map.h"
#include "vision/datasets/files.h"

namespace ferrule::vision {
namespace {

using Pairs = std::vector<std::array<fs::path, 2>>;

// The first folder whose name matches the pattern.
std::optional<fs::path> folder_like(const fs::path& parent, const char* pattern) {
  const std::regex names(pattern, std::regex::icase);
  for (const fs::path& entry : entries_of(parent)) {
    if (is_folder(entry) && std::regex_match(entry.filename().string(), names)) return entry;
  }
  return std::nullopt;
}

constexpr const char* kInputFolders =
    "(image|img|input|source|original_image)s?|img_dir|JPEGImages|leftImg8bit|"
    "(.*_)?(lr|lq|low|noisy|blur|blurred|degraded)(_.*|bic.*|x\\d)?";
constexpr const char* kTruthFolders =
    "(mask|label|annotation|target|truth|alpha|matte|reference)s?|ann_dir|SegmentationClass|gtFine|"
    "ground_?truth|(.*_)?(hr|hq|gt|high|clean|sharp)(_.*|mod\\d+)?";

// Its path within the folder, less the extension and, if `loosely`, the endings that datasets add.
std::string pair_name(const fs::path& file, const fs::path& folder, bool loosely) {
  static const std::regex kEnding(
      "(_?x\\d|_(lr|hr|lq|hq|gt|mask|label|seg|alpha|leftImg8bit|gtFine_labelTrainIds))$",
      std::regex::icase);
  const std::string name = file.lexically_relative(folder).replace_extension();
  return loosely ? std::regex_replace(name, kEnding, "") : name;
}

Pairs pair_folders(const fs::path& inputs, const fs::path& truths, Dataset& dataset) {
  std::map<std::string, fs::path> exact, loose;
  for (const fs::path& file : pictures_in(truths)) {
    exact[pair_name(file, truths, false)] = file;
    loose[pair_name(file, truths, true)] = file;
  }
  Pairs pairs;
  if (exact.empty()) return pairs;
  Paths alone;
  for (const fs::path& file : pictures_in(inputs)) {
    if (const auto same = exact.find(pair_name(file, inputs, false)); same != exact.end()) {
      pairs.push_back({file, same->second});
    } else if (const auto like = loose.find(pair_name(file, inputs, true)); like != loose.end()) {
      pairs.push_back({file, like->second});
    } else {
      alone.push_back(file);
    }
  }
  if (alone.empty()) return pairs;
  // Pascal VOC has masks for only some of its pictures. Strays on both sides are a misspelling.
  if (pairs.size() < exact.size())
    fail<InputError>("{} has no picture of its name in {}", alone[0].string(), truths.string());
  dataset.notes.push_back(text("{} picture(s) are left out, as {} has none of their name: {}, ...",
                               alone.size(), truths.string(), alone[0].string()));
  return pairs;
}

Pairs find_pairs(const fs::path& path, const fs::path& pictures, Dataset& dataset) {
  if (const std::optional<fs::path> list = find_list(path)) {
    Pairs pairs;
    fs::path folder;
    read_list(*list, pictures, [&](const fs::path& picture, const std::string& rest) {
      const std::string name(trimmed(rest));
      if (name.empty()) fail<InputError>("expected the names of two pictures");
      if (folder.empty())
        folder = pictures_folder(*list, name, is_file(pictures / name) ? pictures : "");
      pairs.push_back({picture, picture_in(folder, name)});
    });
    return pairs;
  }
  if (!is_folder(path)) return {};
  if (!pictures.empty()) return pair_folders(pictures, path, dataset);
  for (const fs::path& root : {path, validation_part(path)}) {
    const auto inputs = folder_like(root, kInputFolders), truths = folder_like(root, kTruthFolders);
    if (inputs && truths && inputs != truths)
      return pair_folders(validation_part(*inputs), validation_part(*truths), dataset);
  }
  return {};
}

Tensor read_mask(const fs::path& file) try {
  if (picture::extension_of(file) != ".png")
    fail<InputError>("a mask must be a PNG file, which keeps each class's number exact");
  return picture::read_png_classes(MappedFile(file).bytes(), kMaxPixels);
} catch (const Error& error) {
  fail<InputError>("{}: {}", file.string(), error.what());
}

// The value of a pixel that does not count, unless the model has that many classes.
constexpr int32_t kVoid = 255;

// The model's class for each value in the masks, or -1 for one that does not count.
std::map<int32_t, int32_t> classes_in(const Paths& masks, const Subject& subject,
                                      Dataset& dataset) {
  std::map<int32_t, const fs::path*> first_seen;
  for (const fs::path& file : masks) {
    check_interrupt();
    const Tensor mask = read_mask(file);
    for (int32_t last = -1; const int32_t value : mask.values<int32_t>()) {
      if (std::exchange(last, value) != value) first_seen.try_emplace(value, &file);
    }
  }
  const int64_t count =
      subject.classes.known() ? subject.classes.value() : std::ssize(subject.labels);
  const bool is_black_and_white =
      count <= 2 && first_seen.contains(kVoid) && first_seen.size() == 1 + first_seen.count(0);
  if (is_black_and_white)
    dataset.notes.emplace_back("the masks are black and white, so white is taken for class 1");
  const ClassMap classes({}, ClassMap::Numbers::Classes, subject, dataset);
  std::map<int32_t, int32_t> ids;
  for (const auto& [value, file] : first_seen) {
    try {
      const bool is_void = value == kVoid && count <= kVoid && !is_black_and_white;
      const int64_t number = is_black_and_white ? value / kVoid : value;
      ids[value] =
          is_void ? -1 : static_cast<int32_t>(classes.record(number, dataset).value_or(-1));
    } catch (const Error&) {
      rethrow_in(file->string());
    }
  }
  return ids;
}

bool read_pairs(const fs::path& path, const fs::path& pictures, const Subject& subject,
                Dataset& dataset) {
  Paths truths;
  for (auto& [picture, truth] : find_pairs(path, pictures, dataset)) {
    dataset.pictures.push_back(std::move(picture));
    truths.push_back(std::move(truth));
  }
  if (truths.empty()) return false;
  if (subject.task != "segmentation") {
    dataset.truths = [truths = std::move(truths)](size_t i, int64_t, int64_t) {
      return Annotations{{.pixels = load_picture(truths[i])}};
    };
    return true;
  }
  dataset.truths = [ids = classes_in(truths, subject, dataset), truths](size_t i, int64_t width,
                                                                        int64_t height) {
    Tensor mask = read_mask(truths[i]);
    if (mask.shape() != Shape{height, width}) {
      fail<InputError>("its mask {} is {}x{}, but the picture is {}x{}", truths[i].string(),
                       mask.shape()[1], mask.shape()[0], width, height);
    }
    for (int32_t last = -1, id = -1; int32_t& value : mask.values<int32_t>()) {
      if (std::exchange(last, value) != value) id = ids.at(value);
      value = id;
    }
    return Annotations{{.pixels = mask}};
  };
  return true;
}

const DatasetRegistration kMasks({"images/ and masks/, or a list of pictures and their masks",
                                  {"segmentation", "matte"},
                                  read_pairs});
const DatasetRegistration kPairs({"input/ and target/, lr/ and hr/, or a list of such pairs",
                                  {"picture"},
                                  read_pairs});

}  // namespace
}  // namespace ferrule::vision
