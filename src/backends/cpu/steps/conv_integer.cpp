#include "backends/cpu/steps/conv_integer.h"

#include "backends/cpu/steps/codes.h"
#include "backends/cpu/steps/indirection.h"
#include "backends/cpu/steps/tiling.h"
#include "core/text.h"
#include "ops/matmul.h"

namespace ferrule::cpu {
namespace {

// The packed weights are a Product's, with a word of four in the place of each float. The sums of
// their columns follow.
class IntegerProduct {
 public:
  IntegerProduct(Planner& planner, const IntegerConv& integer, const IntegerDestination& result)
      : x_(integer.conv.x),
        zero_(integer.zero),
        indirection_(integer.conv),
        words_(ceil_div(indirection_.depth(), kWordCodes)),
        product_(planner.kernels(), indirection_.taps(), words_,
                 integer.conv.outputs / integer.conv.groups, integer.conv.groups),
        panels_in_group_(product_.panel_count() / integer.conv.groups),
        tiling_(product_, integer.conv.pixels(), planner.threads()),
        padding_(planner.table(
            filled(DType::UInt8, {indirection_.depth() * integer.conv.groups}, zero_))),
        result_(result) {
    const Convolution& conv = integer.conv;
    const Tensor& codes = integer.weights.codes;
    const int64_t columns = conv.outputs + planner.kernels().lanes;
    packed_ = planner.packed(codes,
                             text("{} codes in {} groups and {} taps, {} apart", codes.dtype(),
                                  conv.groups, indirection_.taps(), integer.strides.output),
                             product_.packed_size() + columns, [&](float* packed) {
                               pack(integer, reinterpret_cast<int32_t*>(packed));
                             });
    Ints zeros = integer.weights.zeros;
    for (int64_t& zero : zeros) zero -= is_signed(codes.dtype()) ? 0 : 128;
    if (std::ranges::count(zeros, 0) == conv.outputs) {
      widens_ = planner.kernels().widened_product != nullptr && conv.groups == 1 &&
                product_.panel_count() > 1 && indirection_.depth() >= kWordCodes;
      return;
    }
    zeros.resize(columns);
    column_zeros_ = planner.table(int_list(zeros).cast(DType::Int32));
  }

  size_t scratch_bytes() const {
    return table_bytes() + (widens_ ? tiling_.most_rows() * (widened_pitch() + sizeof(void*)) : 0);
  }

  void operator()(const Frame& frame) const {
    const Requantization result = result_.in(frame);
    frame.team.parallel_for(tiling_.size(), [&](int64_t index, int thread) {
      multiply(frame, tiling_[index], result, frame.scratch(thread));
    });
  }

 private:
  size_t table_bytes() const { return Workspace::aligned(indirection_.scratch_bytes()); }
  int64_t widened_pitch() const {
    return staggered(indirection_.taps() * words_ * kWidenedWord / 4) * 4;
  }

  // All the taps of a row become one.
  SourcesOf<uint8_t> widened(const Kernels& kernels, const SourcesOf<uint8_t>& sources,
                             std::byte* scratch) const {
    const CodeRows rows{reinterpret_cast<uint8_t*>(scratch), widened_pitch()};
    for (int64_t tap = 0; tap < indirection_.taps(); ++tap) {
      kernels.widen_codes(sources.pointers + tap * sources.rows, sources.rows, indirection_.depth(),
                          rows.from(0, tap * words_ * kWidenedWord));
    }
    auto* table = reinterpret_cast<const uint8_t**>(rows.from(sources.rows, 0).data);
    for (int64_t row = 0; row < sources.rows; ++row) table[row] = rows.from(row, 0).data;
    return {table, sources.rows};
  }

  // For each byte of a packed column, where its weight lies in a filter, or -1 for a zero.
  Ints places(const IntegerConv& integer) const {
    const FilterStrides& strides = integer.strides;
    const int64_t channels = x_.channels / integer.conv.groups;
    const int64_t depth = indirection_.depth();
    Ints places;
    for (int64_t tap = 0; tap < indirection_.taps(); ++tap) {
      for (int64_t byte = 0; byte < words_ * kWordCodes; ++byte) {
        const int64_t word = byte / kWordCodes;
        const int64_t k = word_start(word, depth) + byte % kWordCodes;
        const int64_t pixel = (tap * depth + k) / channels;
        places.push_back(k < word * kWordCodes || k >= depth
                             ? -1
                             : k % channels * strides.input +
                                   strides.offset_of(integer.conv.window, pixel));
      }
    }
    return places;
  }

  // Unsigned weights become signed ones, 128 lower.
  void pack(const IntegerConv& integer, int32_t* packed) const {
    const Tensor& codes = integer.weights.codes;
    const uint8_t flip = is_signed(codes.dtype()) ? 0 : 0x80;
    const Ints from = places(integer);
    for (int64_t panel = 0; panel < product_.panel_count(); ++panel) {
      const Span columns = product_.columns_of(panel);
      const int64_t width = product_.width_of(panel);
      for (int64_t column = columns.begin; column < columns.end; ++column) {
        const uint8_t* filter =
            static_cast<const uint8_t*>(codes.data()) + column * integer.strides.output;
        int32_t* word = packed + product_.offset_of(panel) + column - columns.begin;
        int32_t sum = 0;
        for (size_t first = 0; first < from.size(); first += kWordCodes, word += width) {
          for (int64_t i = 0; i < kWordCodes; ++i) {
            const int64_t place = from[first + i];
            const auto weight = static_cast<int8_t>(place < 0 ? 0 : filter[place] ^ flip);
            reinterpret_cast<int8_t*>(word)[i] = weight;
            sum += weight;
          }
        }
        packed[product_.packed_size() + column] = sum;
      }
    }
  }

  void multiply(const Frame& frame, const Tiling::Task& task, const Requantization& result,
                std::byte* scratch) const {
    SourcesOf<uint8_t> sources =
        indirection_.find(x_.in<uint8_t>(frame), frame.at<uint8_t>(padding_), task.rows, scratch);
    const bool widens = widens_ && task.panels.size() > 1;
    if (widens) sources = widened(frame.kernels, sources, scratch + table_bytes());
    const int32_t* packed = frame.at<int32_t>(packed_);
    const int32_t* zeros = frame.at<int32_t>(column_zeros_);
    for (int64_t panel = task.panels.begin; panel < task.panels.end; ++panel) {
      const int64_t next = panel + 1 < task.panels.end ? panel + 1 : task.next_panel;
      const Span columns = product_.columns_of(panel);
      (widens ? frame.kernels.widened_product : frame.kernels.integer_product)({
          .sources = sources.pointers,
          .source_offset = panel / panels_in_group_ * indirection_.depth(),
          .zeros = zero_ == 0 ? sources.zeros : nullptr,
          .taps = widens ? 1 : indirection_.taps(),
          .depth = widens ? indirection_.taps() * words_ * kWordCodes : indirection_.depth(),
          .zero = zero_,
          .panel = packed + product_.offset_of(panel),
          .column_sums = packed + product_.packed_size() + columns.begin,
          .column_zeros = zeros != nullptr ? zeros + columns.begin : nullptr,
          .region = {task.rows.begin, columns.begin, task.rows.size(), columns.size()},
          .result = &result,
          .upcoming = packed + product_.offset_of(next),
          .upcoming_size = indirection_.taps() * words_ * product_.width_of(next),
      });
    }
  }

  Image x_;
  int32_t zero_;
  Indirection<uint8_t> indirection_;
  // In a tap.
  int64_t words_;
  Product product_;
  int64_t panels_in_group_;
  Tiling tiling_;
  Address padding_, packed_, column_zeros_;
  IntegerDestination result_;
  bool widens_ = false;
};

Doubles units_of(const QuantizedWeights& weights, double factor) {
  Doubles units = weights.scales;
  for (double& unit : units) unit *= factor;
  return units;
}

void add_integer_product(Planner& planner, std::string_view kernel, const IntegerConv& integer,
                         const IntegerDestination& result) {
  const IntegerProduct step(planner, integer, result);
  planner.count_bytes(sizeof(step));
  planner.add_step(kernel, integer.conv.flops(), step, step.scratch_bytes());
}

}  // namespace

bool plan_integer_conv(Planner& planner, const Node& node) {
  const std::optional<QuantizedWeights> weights = QuantizedWeights::of(node, node.input(1));
  if (!weights || !known_grid(planner, node.input(0))) return false;
  const Ints order = channels_last(weights->codes.rank());
  const Coded x = on_grid(planner, node.input(0), order);
  const IntegerConv integer{Convolution::of(planner, node, Image::of(planner, x.codes)),
                            x.grid->zero, *weights,
                            FilterStrides(Layout::row_major(weights->codes.shape()).strides)};
  const IntegerDestination result(planner, node, order, units_of(*weights, x.grid->scale));
  if (fits_integer_depthwise(integer.conv)) {
    add_integer_depthwise(planner, integer, result);
  } else {
    add_integer_product(planner, "conv_int8", integer, result);
  }
  return true;
}

// The left factor's rows are the pixels of one line, under a kernel of one tap.
bool plan_integer_matmul(Planner& planner, const Node& node) {
  const std::optional<QuantizedWeights> weights = QuantizedWeights::of(node, node.input(1));
  if (!weights || !known_grid(planner, node.input(0))) return false;
  const auto* gemm = node.op.as<Gemm>();
  const Coded x = on_grid(planner, node.input(0));
  View a = x.codes;
  const size_t rank = a.layout.rank();
  if (gemm != nullptr && gemm->transpose_a && rank > 1)
    a.layout = a.layout.permuted(swap_last_axes(rank));
  Ints order = a.layout.order();
  std::ranges::stable_partition(order, [&](size_t axis) { return axis + 1 < rank; });
  const Matrix rows = planner.matrix(a, order);
  const int64_t depth = a.shape().back();
  const WindowAxis line{a.layout.size() / depth, a.layout.size() / depth};
  const Ints strides = Layout::row_major(weights->codes.shape()).strides;
  const IntegerConv integer{{{rows.start, 1, depth, 0, 0, 0, rows.pitch},
                             ImageWindow({line}),
                             1,
                             std::ssize(weights->scales)},
                            x.grid->zero,
                            *weights,
                            FilterStrides({strides[weights->axis], strides[1 - weights->axis], 0})};
  const double alpha = gemm != nullptr ? gemm->alpha : 1;
  add_integer_product(planner, "matmul_int8", integer,
                      {planner, node, order, units_of(*weights, alpha * x.grid->scale)});
  return true;
}

}  // namespace ferrule::cpu
