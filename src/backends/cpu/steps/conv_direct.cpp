#include "backends/cpu/steps/conv.h"
#include "backends/cpu/steps/indirection.h"
#include "core/text.h"

namespace ferrule::cpu {
namespace {

class DirectConv final : public LineConv {
 public:
  DirectConv(Planner& planner, const Convolution& conv, const Value* weights)
      : LineConv(conv),
        indirection_(conv),
        product_(planner.kernels(), indirection_.taps(), indirection_.depth(),
                 conv.outputs / conv.groups, conv.groups, conv.numbers),
        tiling_(product_, conv.pixels(), planner.threads()),
        zeros_(planner.zeros(indirection_.depth() * conv.groups)) {
    // The packed rows run through the kernel's rows, then its columns, then the channels.
    const auto pack =
        [product = product_, window = conv.window, depth = conv.x.channels / conv.groups,
         strides = FilterStrides(planner, weights)](float* source, float* packed, int64_t panel) {
          for (int64_t tap = 0; tap < window.taps(); ++tap) {
            float* first = source + tap / window.across.kernel * strides.down +
                           tap % window.across.kernel * strides.across;
            product.pack({first, strides.input, strides.output}, tap * depth, depth, panel, packed);
          }
        };
    packed_ = planner.packed(weights, product_.format(text("filters in {} groups", conv.groups)),
                             product_.packed_size(), product_.panel_count(), pack);
  }

  std::string name() const override {
    return product_.format(indirection_.joins_rows() ? "conv_stem" : "conv");
  }

  size_t scratch_bytes() const override {
    return Workspace::aligned(indirection_.scratch_bytes()) +
           product_.scratch_bytes(std::min(conv().pixels(), Indirection<float>::kLongestBlock));
  }

  void run(const Frame& frame) const override {
    const Pixels x = conv().x.in(frame);
    const Rows y = frame.rows(conv().destination.y);
    frame.team.parallel_for(tiling_.size(), [&](int64_t index, int thread) {
      const Tiling::Task task = tiling_[index];
      multiply(frame, x, task, y.from(task.rows.begin, 0), frame.workspace(thread));
    });
  }

  void run_lines(const Frame& frame, const Pixels& x, Span lines, Rows y,
                 const Workspace& workspace) const override {
    const int64_t width = conv().window.across.output;
    const Pieces blocks =
        Pieces::of_at_most(lines.size() * width, kBlockRows + kRowGrain, kRowGrain);
    for (int64_t i = 0; i < blocks.count; ++i) {
      const Span block = blocks[i];
      const Span pixels{lines.begin * width + block.begin, lines.begin * width + block.end};
      multiply(frame, x, {pixels, {0, product_.panel_count()}, 0}, y.from(block.begin, 0),
               workspace);
    }
  }

 private:
  void multiply(const Frame& frame, const Pixels& x, const Tiling::Task& task, Rows y,
                const Workspace& workspace) const {
    Sources sources = indirection_.find(x, frame.floats(zeros_), task.rows, workspace.scratch);
    if (task.streams && conv().is_pointwise())
      sources.following = {const_cast<float*>(sources.pointers[sources.rows - 1]) + x.pitch,
                           x.pitch};
    product_.multiply(sources, frame.floats(packed_), task.panels, task.next_panel, y,
                      conv().destination.epilogue(frame).from(task.rows.begin, 0),
                      workspace.after(indirection_.scratch_bytes()));
  }

  Indirection<float> indirection_;
  Product product_;
  Tiling tiling_;
  Address zeros_;
  Address packed_;
};

}  // namespace

std::shared_ptr<const LineConv> direct_conv(Planner& planner, const Convolution& conv,
                                            const Value* weights) {
  return std::make_shared<DirectConv>(planner, conv, weights);
}

}  // namespace ferrule::cpu
