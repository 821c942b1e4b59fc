// The two files: a line of text for each layer, and the layers' weights in the same order.
#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "core/check.h"
#include "core/platform/file.h"
#include "formats/ncnn/net.h"

namespace ferrule::ncnn {
namespace {

constexpr int kFeatureMaskId = 31;

constexpr int kMagic = 7767517;
constexpr uint32_t kFloat32Tag = 0;
constexpr uint32_t kFloat16Tag = 0x01306B47;
constexpr uint32_t kInt8Tag = 0x000D4B38;
constexpr size_t kLongestName = 255;

bool is_word(const std::string& name) {
  const auto separates = [](unsigned char c) { return c <= ' '; };
  return !name.empty() && name.size() <= kLongestName && std::ranges::none_of(name, separates);
}

// Hands out words, each once.
class Names {
 public:
  bool claim(const std::string& name) { return is_word(name) && taken_.insert(name).second; }

  std::string like(std::string name, std::string_view stem) {
    while (!claim(name)) name = text("{}_{}", stem, count_++);
    return name;
  }

 private:
  std::unordered_set<std::string> taken_;
  size_t count_ = 0;
};

std::string param_text(const Net& net) {
  Names blob_names;
  std::vector<std::string> blobs(net.blobs.size());
  for (const Blobs* border : {&net.inputs, &net.outputs}) {
    for (const Blob blob : *border) {
      blobs[blob] = net.blobs[blob];
      require_supported(blob_names.claim(blobs[blob]),
                        "'{}' cannot name an input or output in ncnn, where each has a word of its "
                        "own, of 1 to {} bytes and without spaces\nhint: rename it in the model",
                        blobs[blob], kLongestName);
    }
  }
  Names layer_names;
  std::string lines;
  size_t tops = 0;
  for (const Layer& layer : net.layers) {
    lines += text("{:<24} {:<24} {} {}", layer.type, layer_names.like(layer.name, layer.type),
                  layer.bottoms.size(), layer.tops.size());
    for (const Blob blob : layer.bottoms) lines += " " + blobs[blob];
    for (const Blob blob : layer.tops) {
      if (blobs[blob].empty()) blobs[blob] = blob_names.like(net.blobs[blob], "blob");
      lines += " " + blobs[blob];
    }
    for (const Param& param : layer.params) lines += " " + param.spelling();
    if (layer.feature_mask != 0)
      lines += " " + Param(kFeatureMaskId, layer.feature_mask).spelling();
    lines += "\n";
    tops += layer.tops.size();
  }
  return text("{}\n{} {}\n{}", kMagic, net.layers.size(), tops, lines);
}

bool fits_float16(const Tensor& values) {
  float largest = 0;
  for (const float x : values.values<float>()) largest = std::max(largest, std::abs(x));
  return largest >= 0x1p-14F && largest <= 65504;
}

void write_weights(AtomicFile& file, const Weights& weights, bool half) {
  const bool are_codes = weights.kind == Weights::Tagged && weights.values.dtype() == DType::Int8;
  Tensor values = are_codes ? weights.values : weights.values.cast(DType::Float32);
  if (!weights.permutation.empty()) {
    values =
        gather_strided(values, Layout::row_major(values.shape()).permuted(weights.permutation));
  }
  if (are_codes) {
    file.write(Tensor::scalar(kInt8Tag));
  } else if (weights.kind == Weights::Tagged) {
    const bool narrows = half && fits_float16(values);
    file.write(Tensor::scalar(narrows ? kFloat16Tag : kFloat32Tag));
    if (narrows) values = values.cast(DType::Float16);
  }
  file.write(values);
  // To a multiple of four bytes.
  file.write(std::string((4 - values.bytes() % 4) % 4, '\0'));
}

}  // namespace

void write_files(const Net& net, const std::filesystem::path& path, const FileOptions& options) {
  const std::string lines = param_text(net);
  AtomicFile param(path.string() + ".param", options.durable);
  AtomicFile bin(path.string() + ".bin", options.durable);
  param.write(lines);
  for (const Layer& layer : net.layers) {
    for (const Weights& weights : layer.weights) write_weights(bin, weights, options.half);
  }
  AtomicFile::commit_together({&bin, &param});
}

}  // namespace ferrule::ncnn
