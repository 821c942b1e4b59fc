// Packing the right-hand factor of a matrix product, and driving the microkernel over it.
#pragma once

#include "backends/cpu/steps/work.h"

namespace ferrule::cpu {

// The left-hand factor, for one block of rows; see ProductBlock.
template <class T>
struct SourcesOf {
  const T* const* pointers = nullptr;
  int64_t rows = 0;
  const T* zeros = nullptr;
  // Optional: the input of as many rows again, which the thread is likely to take next.
  RowsOf<T> following{};
};
using Sources = SourcesOf<float>;

// Rows that are one tap each and evenly spaced. `table` has room for their pointers.
Sources evenly_spaced(const float** table, Rows x, int64_t rows);

// A pitch of an odd number of cache lines, so that rows spread over the cache's sets.
inline int64_t staggered(int64_t floats) { return (ceil_div(floats, 16) | 1) * 16; }

// Rows in a task: whole tiles of 6 and of 8, and few enough that they stay in L2 beside a chunk.
constexpr int64_t kRowGrain = 24;
constexpr int64_t kBlockRows = 96;
// Against weights that come from memory for each block of rows, there are up to this many.
constexpr int64_t kTallBlockRows = 216;

// A right-hand factor of [taps * depth, columns] for each of `groups`. Group g reads its rows from
// g * depth on in each tap, and gives the columns from g * columns on.
//
// It is packed as panels a few vectors wide, each [taps * depth][width]. The depth is taken in
// chunks, so that the panel in use and the one being fetched fit in L2 together.
//
// In bfloat16 a panel's row is words of two neighbouring rows, and each chunk of the left factor is
// first gathered and rounded into scratch.
class Product {
 public:
  Product(const Kernels& kernels, int64_t taps, int64_t depth, int64_t columns, int64_t groups = 1,
          Numbers numbers = Numbers::Float32);

  // A kernel's or a packed format's name, with the numbers if they are not float32.
  std::string format(const std::string& name) const { return is_narrow_ ? name + "_bf16" : name; }
  // What multiply() needs for this many rows.
  size_t scratch_bytes(int64_t rows) const;

  // Floats in a tap, of all the groups.
  int64_t depth() const { return groups_ * source_depth_; }
  int64_t panel_count() const { return groups_ * panels_.count; }
  int64_t packed_size() const { return groups_ * length() * padded_columns(); }
  // Whether the weights stay in L2 from one block of rows to the next.
  bool stays_cached() const { return packed_size() <= kCachedFloats / 2; }
  // The columns of a panel, counted across the groups.
  Span columns_of(int64_t panel) const;
  // Where a panel starts, and the floats in each of its rows.
  int64_t offset_of(int64_t panel) const;
  int64_t width_of(int64_t panel) const {
    return round_up(columns_of(panel).size(), kernels_->lanes);
  }

  // Writes rows [first_row, first_row + rows) of a zeroed panel. `source` has those rows, and the
  // columns of all groups.
  void pack(Strided source, int64_t first_row, int64_t rows, int64_t panel, float* packed) const;
  // Some of the panel's columns, with which `source` starts.
  void pack_block(Strided source, Span rows, Span columns, int64_t panel, float* packed) const;

  // y = epilogue(sources * panels). `next` is the panel that this thread is likely to need after
  // these; it is fetched meanwhile.
  void multiply(const Sources& sources, const float* packed, Span panels, int64_t next, Rows y,
                const Epilogue& epilogue, const Workspace& workspace) const;

 private:
  int64_t length() const { return taps_ * depth_; }
  int64_t padded_columns() const { return round_up(panels_.total, kernels_->lanes); }
  // The rows of a panel that a chunk covers.
  Span chunk(int64_t index) const;
  // In words, from row to row of a gathered chunk.
  int64_t gathered_pitch() const { return staggered(depth_pieces_.largest()); }
  Sources gather(const Sources& sources, int64_t group, Span words, std::byte* scratch) const;

  const Kernels* kernels_;
  bool is_narrow_;
  // Of the left factor as it is given.
  int64_t source_taps_, source_depth_;
  int64_t taps_, depth_, groups_;
  Pieces panels_;
  // A chunk is several whole taps, or a piece of one.
  Pieces tap_runs_, depth_pieces_;
};

}  // namespace ferrule::cpu
