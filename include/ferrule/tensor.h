// A dense, row-major array.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ferrule/dtype.h"

namespace ferrule {

using Shape = std::vector<int64_t>;

// Where a tensor's memory lives.
struct Device {
  enum Kind : uint8_t { Host, Cuda };
  Kind kind = Host;
  int index = 0;

  bool operator==(const Device&) const = default;
};

// Copies of a Tensor share its memory; clone() makes an independent one.
class Tensor {
 public:
  // No tensor at all: converts to false.
  Tensor() = default;
  // Host memory, not initialised.
  Tensor(DType dtype, Shape shape);

  static Tensor zeros(DType dtype, Shape shape);

  template <class T>
  static Tensor of(Shape shape, const std::vector<T>& values) {
    return copy_of(values.data(), values.size(), dtype_of<T>(), std::move(shape));
  }
  template <class T>
  static Tensor scalar(T value) {
    return copy_of(&value, 1, dtype_of<T>(), {});
  }

  // Views memory that the caller owns, aligned for its element type. The memory must outlive every
  // copy of the view, unless `owner` keeps it alive.
  static Tensor view(void* data, DType dtype, Shape shape, Device device = {},
                     std::shared_ptr<void> owner = nullptr);

  explicit operator bool() const { return size_ >= 0; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  size_t rank() const { return shape_.size(); }
  Device device() const { return device_; }
  // The number of elements.
  int64_t size() const { return size_; }
  size_t bytes() const { return size_ > 0 ? size_ * size_of(dtype_) : 0; }

  void* data() { return data_; }
  const void* data() const { return data_; }
  const std::shared_ptr<void>& owner() const { return owner_; }

  // The elements. Throws InputError unless T is the element type and the memory is on the host.
  template <class T>
  std::span<T> values() {
    return {static_cast<T*>(host_data(dtype_of<T>())), static_cast<size_t>(size_)};
  }
  template <class T>
  std::span<const T> values() const {
    return {static_cast<const T*>(host_data(dtype_of<T>())), static_cast<size_t>(size_)};
  }

  Tensor clone() const;
  // The same memory under another shape with as many elements.
  Tensor reshaped(Shape shape) const;
  // A converted copy, or the tensor itself if it has that type already.
  Tensor cast(DType dtype) const;

 private:
  static Tensor copy_of(const void* data, size_t count, DType dtype, Shape shape);
  void* host_data(DType expected) const;

  DType dtype_ = DType::Float32;
  Device device_;
  Shape shape_;
  int64_t size_ = -1;
  void* data_ = nullptr;
  std::shared_ptr<void> owner_;
};

// The product of the dimensions. Throws Error if one is negative or the product overflows.
int64_t element_count(std::span<const int64_t> shape);

// "[1,3,224,224]" and "float32[1,3,224,224]".
std::string to_string(const Shape& shape);
std::string to_string(const Tensor& tensor);

}  // namespace ferrule
