#include "runtime/backend.h"

#include "core/check.h"
#include "runtime/transfer.h"

namespace ferrule {

void claim_output(Tensor& slot, DType dtype, const Shape& shape) {
  if (!slot) {
    slot = Tensor(dtype, shape);
  } else if (slot.dtype() != dtype || slot.shape() != shape) {
    fail<InputError>("an output was given as {}, but the result is {}{}", slot, dtype, shape);
  }
}

void deliver_output(Tensor& slot, const Tensor& result) {
  if (!slot) {
    slot = result;
    return;
  }
  claim_output(slot, result.dtype(), result.shape());
  copy_elements(result, slot);
}

void deliver_output(Tensor& slot, const Tensor& result, const Call& call) {
  if (!slot || (is_on_host(slot) && is_on_host(result))) return deliver_output(slot, result);
  claim_output(slot, result.dtype(), result.shape());
  call.memory->copy(result, slot, call.stream);
}

}  // namespace ferrule
