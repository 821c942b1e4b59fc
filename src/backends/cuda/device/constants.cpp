#include "backends/cuda/device/constants.h"

#include "backends/cuda/device/footprint.h"
#include "core/arithmetic.h"
#include "core/check.h"

namespace ferrule::cuda {
namespace {

std::string key_of(const Constant& constant) {
  return text("{} {} {}", address_of(constant.source.data()), constant.source, constant.format);
}

}  // namespace

Constants::Uploaded Constants::upload(Plan& plan) {
  std::erase_if(entries_, [](const auto& entry) {
    return entry.second.source.expired() || entry.second.block.expired();
  });
  std::vector<size_t> sizes(plan.constants.size());
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.space != Buffer::Constant) continue;
    sizes[buffer.place] = std::max(sizes[buffer.place], buffer.bytes);
  }

  // What is missing goes into two blocks, so that a later plan keeps only shared constants alive.
  Uploaded uploaded{std::vector<Card::Block>(sizes.size())};
  std::array<size_t, 2> totals{};
  std::vector<std::pair<size_t, size_t>> missing;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const Constant& constant = plan.constants[i];
    if (const auto found = entries_.find(key_of(constant)); found != entries_.end()) {
      uploaded.blocks[i] = found->second.block.lock();
    }
    if (uploaded.blocks[i] || sizes[i] == 0) continue;
    size_t& total = totals[constant.source ? 1 : 0];
    missing.emplace_back(i, total);
    total += round_up(sizes[i], kBufferAlignment);
  }
  uploaded.own_bytes = totals[0];
  if (missing.empty()) return uploaded;
  std::array<Card::Block, 2> wholes;
  for (size_t i = 0; i < wholes.size(); ++i) {
    if (totals[i] > 0) wholes[i] = memory_.obtain(totals[i], "the weights");
  }

  std::map<std::string, Entry> added;
  CardMemory::Lease lease(memory_, std::nullopt, 0);
  for (const auto& [i, offset] : missing) {
    const Constant constant = std::move(plan.constants[i]);
    const Card::Block& whole = wholes[constant.source ? 1 : 0];
    const Card::Block block(whole, static_cast<char*>(whole.get()) + offset);
    const Tensor packed = constant.pack();
    if (packed.bytes() > sizes[i]) fail<Error>("{} does not fit {} bytes", packed, sizes[i]);
    lease.lane().staging.upload(block.get(), packed.data(), packed.bytes(), lease.stream());
    if (constant.source) added[key_of(constant)] = {constant.source.owner(), block};
    uploaded.blocks[i] = block;
  }
  memory_.card().finish(lease.stream());
  lease.close();
  entries_.merge(added);
  return uploaded;
}

}  // namespace ferrule::cuda
