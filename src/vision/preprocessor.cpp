#include "vision/preprocessor.h"

#include <algorithm>
#include <cstring>

#include "core/check.h"
#include "core/platform/file.h"
#include "ferrule/deployment.h"
#include "formats/picture/codecs.h"
#include "ir/graph.h"
#include "vision/decoder.h"

namespace ferrule::vision {
namespace {

// [3,H,W], as torchvision's detectors take.
bool lacks_batch(const TensorInfo& input) {
  return input.shape && input.shape->size() == 3 && input.shape->front() == 3;
}

const TensorInfo& picture_input(const std::vector<TensorInfo>& inputs, const Preset& preset) {
  const auto is_side_input = [&](const TensorInfo& info) {
    return preset.side_inputs.contains(info.name);
  };
  const auto found = std::ranges::find_if_not(inputs, is_side_input);
  if (std::ranges::count_if(inputs, is_side_input) + 1 != std::ssize(inputs) ||
      (found->shape && found->shape->size() != 4 && !lacks_batch(*found))) {
    std::vector<std::string> names;
    for (const TensorInfo& info : inputs) names.push_back(text("'{}' {}", info.name, info));
    fail<InputError>("a preset needs a model that takes one batch of pictures, but this takes {}",
                     names.empty() ? "nothing" : join(names, ", "));
  }
  return *found;
}

InputLayout layout_of(const TensorInfo& input, const Dims& dims) {
  if (dims[1] == 3) return {3, false};
  if (dims[3] == 3) return {3, true};
  if (dims[1] == 1) return {1, false};
  if (dims[3] == 1) return {1, true};
  if (!dims[1].known()) return {3, false};
  fail<InputError>("input '{}' is {}, but a picture has 1 or 3 channels", input.name, input);
}

picture::Size size_of_picture(const Picture& picture, int64_t max_pixels) {
  if (const auto* encoded = std::get_if<EncodedPicture>(&picture)) {
    return picture::stored_size(encoded->bytes, max_pixels);
  }
  if (const auto* path = std::get_if<std::filesystem::path>(&picture)) {
    return picture::stored_size(MappedFile(*path).bytes(), max_pixels);
  }
  const auto& pixels = std::get<Tensor>(picture);
  picture::check_pixels(pixels, max_pixels);
  return {pixels.shape()[1], pixels.shape()[0]};
}

std::array<double, 2> side_values(SideInput kind, const Frame& frame) {
  const auto of = [kind](const Extent& axis) {
    using enum SideInput;
    if (kind == ScaleHw || kind == ScaleWh) return axis.scale;
    return static_cast<double>(kind == PictureHw || kind == PictureWh   ? axis.picture
                               : kind == ResizedHw || kind == ResizedWh ? axis.resized
                                                                        : axis.input);
  };
  const bool height_first = static_cast<int>(kind) % 2 == 0;
  return {of(height_first ? frame.y : frame.x), of(height_first ? frame.x : frame.y)};
}

// A mask [N,H,W]. Its dynamic sides are the input's.
Tensor ones_for(const TensorInfo& info, int64_t batch, const Frame& frame) {
  const Dims dims = info.shape.value_or(Dims(3));
  if (dims.size() != 3) fail<InputError>("input '{}' is {}, not a mask [N,H,W]", info.name, info);
  Tensor ones(DType::UInt8, {batch, dims[1].known() ? dims[1].value() : frame.y.input,
                             dims[2].known() ? dims[2].value() : frame.x.input});
  std::ranges::fill(ones.values<uint8_t>(), 1);
  return ones;
}

void fill_padding(const Frame& frame, const InputLayout& layout, float value, float* row) {
  const int64_t step = layout.channels_last ? layout.channels : 1;
  const int64_t size = step * frame.x.input;
  const int64_t start = std::clamp<int64_t>(step * frame.x.offset, 0, size);
  const int64_t end = std::clamp<int64_t>(step * (frame.x.offset + frame.x.resized), 0, size);
  for (int64_t i = 0; i < layout.channels / step * frame.y.input; ++i, row += size) {
    const int64_t y = i % frame.y.input - frame.y.offset;
    std::fill_n(row, y < 0 || y >= frame.y.resized ? size : start, value);
    std::fill(row + end, row + size, value);
  }
}

Shape shape_of(const Frame& frame, const InputLayout& layout) {
  return layout.channels_last ? Shape{1, frame.y.input, frame.x.input, layout.channels}
                              : Shape{1, layout.channels, frame.y.input, frame.x.input};
}

bool places_itself(const Preset& preset) {
  return preset.decoder != nullptr && preset.decoder->place != nullptr;
}

}  // namespace

Preprocessor::Preprocessor(Preset preset, const Model& model, const PredictorOptions& options)
    : preset_(std::move(preset)),
      inputs_(model.inputs()),
      max_batch_(options.batch_size),
      max_pixels_(options.max_pixels) {
  if (max_batch_ < 1) fail<InputError>("batch_size must be at least 1, not {}", max_batch_);
  const TensorInfo& input = picture_input(inputs_, preset_);
  Dims dims = input.shape.value_or(Dims(4));
  if (lacks_batch(input)) dims.insert(dims.begin(), 1);
  layout_ = layout_of(input, dims);
  if (places_itself(preset_) && !lacks_batch(input) && input.shape) {
    // Paddle's declared sizes are hints, and PaddleOCR heeds none but a recognizer's height.
    const Dims& bound = model.graph().inputs()[&input - inputs_.data()]->type.dims;
    const size_t height_axis = layout_.channels_last ? 1 : 2;
    dims[height_axis + 1] = bound[height_axis + 1];
    if (preset_.height > 0 || preset_.fit == Fit::Keep) dims[height_axis] = bound[height_axis];
  }

  if (input.dtype == DType::UInt8) {
    // Such a model normalises by itself.
    preset_.scale = 1;
    preset_.mean.fill(0);
    preset_.deviation.fill(1);
  } else if (!is_float(input.dtype)) {
    fail<InputError>("input '{}' is {}, but a preset gives floats or uint8", input.name, input);
  }
  const auto is_uniform = [](const auto& v) { return v[0] == v[1] && v[1] == v[2]; };
  if (layout_.channels == 1 && !(is_uniform(preset_.mean) && is_uniform(preset_.deviation))) {
    fail<InputError>("input '{}' has one channel, so the preset needs one 'mean' and one 'std'",
                     input.name);
  }

  std::map<std::string, ShapeRange> ranges = options.runtime.shapes;
  ranges.merge(deployment(model).shapes);
  const ShapeRange* range = ranges.contains(input.name) ? &ranges.at(input.name) : nullptr;
  if (range != nullptr &&
      (range->min.size() != 4 || range->opt.size() != 4 || range->max.size() != 4)) {
    fail<InputError>("the shapes of input '{}' must have 4 dimensions", input.name);
  }
  if (dims[0].known() || range != nullptr) {
    min_batch_ = std::max<int64_t>(dims[0].known() ? dims[0].value() : range->min[0], 1);
    max_batch_ = std::max(min_batch_, dims[0].known() ? 1 : std::min(max_batch_, range->max[0]));
  }
  if (const std::optional<Field> field = preset_.field("max_batch")) {
    max_batch_ = std::min(max_batch_, field->whole(1, INT32_MAX));
    if (max_batch_ < min_batch_) {
      fail<InputError>("the preset's 'max_batch' is {}, but the model's least batch is {}",
                       max_batch_, min_batch_);
    }
  }
  choose_size(dims, range);
}

void Preprocessor::choose_size(const Dims& dims, const ShapeRange* range) {
  const Preset given = preset_;
  const size_t height_axis = layout_.channels_last ? 1 : 2;
  for (const size_t axis : {height_axis, height_axis + 1}) {
    int64_t& size = axis == height_axis ? preset_.height : preset_.width;
    if (dims[axis].known()) {
      size = dims[axis].value();
    } else if (range != nullptr && !given.size_is_stated) {
      size = range->opt[axis];
    } else if (given.fit == Fit::Keep && !given.size_is_stated) {
      size = 0;
    }
  }
  if (given.size_is_stated && (given.width != preset_.width || given.height != preset_.height)) {
    fail<InputError>("the preset has width {} and height {}, but the model takes {}", given.width,
                     given.height, dims);
  }
  const bool is_free =
      !dims[height_axis].known() && !dims[height_axis + 1].known() && range == nullptr;
  if (places_itself(preset_)) {
    sized_by_picture_ = preset_.width == 0 || preset_.height == 0;
    return;
  }
  if (is_free && given.size_is_stated && given.fit == Fit::Keep) {
    fail<InputError>(
        "the preset has a size, but its 'fit' is 'keep', which takes the size from the picture\n"
        "hint: set 'short_side' in place of the size, or set 'fit' to 'stretch' or 'letterbox'");
  }
  if (!is_free) preset_.pad_multiple = 0;
  sized_by_picture_ = preset_.width == 0 || preset_.pad_multiple > 0;
  const bool by_picture = preset_.width == 0 && preset_.height == 0 &&
                          (given.fit == Fit::Keep || given.fit == Fit::Stretch);
  if (!by_picture && (preset_.width <= 0 || preset_.height <= 0)) {
    fail<InputError>("the model takes {}, so the preset needs a 'width' and a 'height'", dims);
  }
}

Prepared Preprocessor::prepare(const Picture& picture) const {
  const Tensor pixels = pixels_of(picture);
  try {
    return prepare_pixels(pixels);
  } catch (const std::exception&) {
    const auto* path = std::get_if<std::filesystem::path>(&picture);
    rethrow_in(path != nullptr ? path->string() : "");
  }
}

Prepared Preprocessor::prepare(const Tensor& pixels, const Crop& crop) const {
  if (crop.width < 1 || crop.height < 1 || crop.width > max_pixels_ / crop.height) {
    fail<InputError>("a crop of {}x{} is empty or too large", crop.width, crop.height);
  }
  Prepared prepared = prepare_pixels(cut_out(pixels, crop));
  prepared.frame.crop = crop;
  return prepared;
}

Tensor Preprocessor::pixels_of(const Picture& picture) const {
  if (const auto* encoded = std::get_if<EncodedPicture>(&picture)) {
    return decode_picture(encoded->bytes, max_pixels_);
  }
  if (const auto* path = std::get_if<std::filesystem::path>(&picture)) {
    return load_picture(*path, max_pixels_);
  }
  picture::check_pixels(std::get<Tensor>(picture), max_pixels_);
  return to_rgb(std::get<Tensor>(picture));
}

Frame Preprocessor::frame_for(int64_t width, int64_t height) const {
  return (places_itself(preset_) ? preset_.decoder->place : place)(preset_, width, height);
}

Prepared Preprocessor::prepare_pixels(const Tensor& pixels,
                                      const std::optional<Frame>& given) const {
  const Frame frame = given ? *given : frame_for(pixels.shape()[1], pixels.shape()[0]);
  const int64_t width = frame.x.input;
  const int64_t height = frame.y.input;
  // A thin picture grows without bound when its short side is enlarged.
  if (preset_.width == 0 && std::max(width, height) > 16 * std::min(width, height) &&
      frame.x.scale > 2 && preset_.short_side > 0 && preset_.long_side == 0) {
    fail<InputError>("the picture is {}x{}, too thin to be enlarged to {}x{}", frame.x.picture,
                     frame.y.picture, width, height);
  }
  Tensor input = spare_.floats(shape_of(frame, layout_));
  resample(pixels, frame, preset_, layout_, input.values<float>().data());
  if (preset_.pad_value)
    fill_padding(frame, layout_, *preset_.pad_value, input.values<float>().data());
  return {input, frame};
}

Shape Preprocessor::input_shape(int64_t width, int64_t height) const {
  return shape_of(frame_for(width, height), layout_);
}

int64_t Preprocessor::input_bytes(const Picture& picture) const try {
  picture::Size size{preset_.width, preset_.height};
  if (is_sized_by_picture()) size = size_of_picture(picture, max_pixels_);
  return checked_mul(element_count(input_shape(size.width, size.height)), sizeof(float));
} catch (const Error&) {
  // prepare() says what is wrong with the picture.
  return 0;
}

NamedTensors Preprocessor::feed(std::span<const Prepared* const> pictures) const {
  const int64_t batch = batch_for(std::ssize(pictures));
  Tensor stacked = pictures[0]->input;
  if (batch > 1) {
    Shape shape = stacked.shape();
    shape[0] = batch;
    stacked = Tensor(DType::Float32, shape);
  }
  const auto nth = [&](int64_t i) { return pictures[std::min(i, std::ssize(pictures) - 1)]; };
  for (int64_t i = 0; batch > 1 && i < batch; ++i) {
    const Tensor& input = nth(i)->input;
    std::memcpy(stacked.values<float>().data() + i * input.size(), input.data(), input.bytes());
  }
  const auto side_input = [&](const TensorInfo& info) {
    const SideInput kind = preset_.side_inputs.at(info.name);
    if (kind == SideInput::Ones) return ones_for(info, batch, pictures[0]->frame);
    std::vector<double> values;
    for (int64_t i = 0; i < batch; ++i) {
      for (const double value : side_values(kind, nth(i)->frame)) values.push_back(value);
    }
    return Tensor::of({batch, 2}, values);
  };
  NamedTensors tensors;
  for (const TensorInfo& info : inputs_) {
    if (lacks_batch(info)) stacked = stacked.reshaped({3, stacked.shape()[2], stacked.shape()[3]});
    tensors[info.name] = (is_side_input(info) ? side_input(info) : stacked).cast(info.dtype);
  }
  return tensors;
}

NamedTensors Preprocessor::sample(const Picture& picture) const {
  const Prepared prepared = prepare(picture);
  const Prepared* const one[] = {&prepared};
  return feed(one);
}

}  // namespace ferrule::vision
