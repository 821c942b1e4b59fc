#include "backends/cpu/steps/product.h"

namespace ferrule::cpu {
namespace {

// At 64 columns a chunk of this depth is 144 KiB, and a block's rows are 216 KiB.
constexpr int64_t kChunkDepth = 576;

}  // namespace

Sources evenly_spaced(const float** table, Rows x, int64_t rows) {
  for (int64_t row = 0; row < rows; ++row) table[row] = x.data + row * x.pitch;
  return {table, rows};
}

Product::Product(const Kernels& kernels, int64_t taps, int64_t depth, int64_t columns,
                 int64_t groups, Numbers numbers)
    : kernels_(&kernels),
      is_narrow_(numbers == Numbers::BFloat16),
      source_taps_(taps),
      source_depth_(depth),
      taps_(is_narrow_ ? 1 : taps),
      depth_(is_narrow_ ? ceil_div(taps * depth, 2) : depth),
      groups_(groups),
      panels_(Pieces::of_at_most(columns, kernels.panel_vectors * kernels.lanes, kernels.lanes)),
      tap_runs_(Pieces::of_at_most(taps_, kChunkDepth / depth_)),
      depth_pieces_(Pieces::of_at_most(depth_, kChunkDepth, 16)) {}

size_t Product::scratch_bytes(int64_t rows) const {
  return is_narrow_ ? rows * (gathered_pitch() * sizeof(float) + sizeof(float*)) : 0;
}

Span Product::columns_of(int64_t panel) const {
  const int64_t before = panel / panels_.count * panels_.total;
  const Span own = panels_[panel % panels_.count];
  return {before + own.begin, before + own.end};
}

int64_t Product::offset_of(int64_t panel) const {
  return (panel / panels_.count * padded_columns() + panels_[panel % panels_.count].begin) *
         length();
}

void Product::pack(Strided source, int64_t first_row, int64_t rows, int64_t panel,
                   float* packed) const {
  const Span columns = columns_of(panel);
  source.data += columns.begin * source.column_stride;
  pack_block(source, {first_row, first_row + rows}, columns, panel, packed);
}

void Product::pack_block(Strided source, Span rows, Span columns, int64_t panel,
                         float* packed) const {
  const Rows target{packed + offset_of(panel) + (columns.begin - columns_of(panel).begin),
                    width_of(panel)};
  if (!is_narrow_) {
    return kernels_->copy(source, {target.from(rows.begin, 0).data, target.pitch, 1}, rows.size(),
                          columns.size());
  }
  if (source.column_stride == 1) {
    return kernels_->narrow_weights({source.data, source.row_stride}, rows.begin, rows.size(),
                                    columns.size(), target);
  }
  constexpr int64_t kBatch = 32;
  constexpr int64_t kWidest = 64;
  float batch[kBatch * kWidest];
  for (int64_t row = rows.begin; row < rows.end; row += kBatch) {
    const int64_t count = std::min(kBatch, rows.end - row);
    kernels_->copy(source, {batch, kWidest, 1}, count, columns.size());
    kernels_->narrow_weights({batch, kWidest}, row, count, columns.size(), target);
    source.data += count * source.row_stride;
  }
}

Span Product::chunk(int64_t index) const {
  const Span taps = tap_runs_[index / depth_pieces_.count];
  const Span depth = depth_pieces_[index % depth_pieces_.count];
  return {taps.begin * depth_ + depth.begin, (taps.end - 1) * depth_ + depth.end};
}

Sources Product::gather(const Sources& sources, int64_t group, Span words,
                        std::byte* scratch) const {
  const Rows gathered{reinterpret_cast<float*>(scratch), gathered_pitch()};
  const RowsOf<uint16_t> halves{reinterpret_cast<uint16_t*>(scratch), 2 * gathered.pitch};
  const Span wanted{2 * words.begin, std::min(2 * words.end, source_taps_ * source_depth_)};
  for (int64_t k = wanted.begin; k < wanted.end;) {
    const int64_t count = std::min(wanted.end - k, source_depth_ - k % source_depth_);
    kernels_->narrow_rows(sources.pointers + k / source_depth_ * sources.rows,
                          group * source_depth_ + k % source_depth_, sources.rows, count,
                          halves.from(0, k - wanted.begin));
    k += count;
  }
  for (int64_t row = 0; row < sources.rows && wanted.size() % 2 != 0; ++row)
    *halves.from(row, wanted.size()).data = 0;
  return evenly_spaced(reinterpret_cast<const float**>(gathered.from(sources.rows, 0).data),
                       gathered, sources.rows);
}

void Product::multiply(const Sources& sources, const float* packed, Span panels, int64_t next,
                       Rows y, const Epilogue& epilogue, const Workspace& workspace) const {
  const int64_t chunks = tap_runs_.count * depth_pieces_.count;
  Errands errands(workspace.lookahead);
  if (sources.following.data != nullptr) {
    const int64_t columns = groups_ * panels_.total;
    errands.add(sources.following, sources.rows, groups_ * source_depth_);
    errands.add(epilogue.before.from(sources.rows, 0), sources.rows, columns);
    errands.add(y.from(sources.rows, 0), sources.rows, columns);
  }
  const bool stays = stays_cached() && next == panels.begin;
  for (int64_t index = 0; index < chunks; ++index) {
    const Span rows = chunk(index);
    const bool is_last = index + 1 == chunks;
    // Partial sums pass from chunk to chunk through y.
    Epilogue partial = epilogue;
    if (index > 0) partial = {nullptr, y, epilogue.activation, epilogue.after, epilogue.affine};
    if (!is_last) partial = {partial.bias, partial.before};
    Sources left{sources.pointers + rows.begin / depth_ * sources.rows, sources.rows,
                 sources.zeros};
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const int64_t group = panel / panels_.count;
      if (is_narrow_ && (panel == panels.begin || panel % panels_.count == 0))
        left = gather(sources, group, rows, workspace.scratch);
      const bool wraps = panel + 1 == panels.end;
      const int64_t following = !wraps ? panel + 1 : is_last ? next : panels.begin;
      const Span following_rows = wraps ? chunk(is_last ? 0 : index + 1) : rows;
      const Span columns = columns_of(panel);
      errands.run(
          is_narrow_ ? kernels_->bf16_product : kernels_->product,
          {
              .sources = left.pointers,
              .source_offset = is_narrow_ ? 0 : group * depth_ + rows.begin % depth_,
              .zeros = left.zeros,
              .rows = left.rows,
              .taps = ceil_div(rows.size(), depth_),
              .depth = std::min(rows.size(), depth_),
              .panel = packed + offset_of(panel) + rows.begin * width_of(panel),
              .columns = columns.size(),
              .y = y.from(0, columns.begin),
              .epilogue = partial.from(0, columns.begin),
              .upcoming =
                  packed + offset_of(following) + following_rows.begin * width_of(following),
              .upcoming_size =
                  wraps && is_last && stays ? 0 : following_rows.size() * width_of(following),
          });
    }
  }
}

}  // namespace ferrule::cpu
