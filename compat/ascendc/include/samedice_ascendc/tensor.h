#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "samedice_ascendc/detail.h"

namespace AscendC {

// A view of a buffer that belongs to a TQue or a TBuf. Copies refer to the same elements.
template <typename T>
class LocalTensor {
 public:
  LocalTensor() = default;
  explicit LocalTensor(samedice::ascendc::detail::Local view) : view_(std::move(view)) {
    view_.element_bytes = sizeof(T);
  }

  // The view that starts `offset` elements further on.
  LocalTensor operator[](int64_t offset) const {
    LocalTensor rest(*this);
    rest.view_.first += static_cast<uint64_t>(offset);
    return rest;
  }

  T GetValue(int64_t index) const {
    T value = T();
    samedice::ascendc::detail::get_value(view_, index, &value);
    return value;
  }

  template <typename Value>
  void SetValue(int64_t index, Value value) const {
    const T converted = static_cast<T>(value);
    samedice::ascendc::detail::set_value(view_, index, &converted);
  }

  // The element itself, to read or to write. After a fault it is a spare one.
  T& operator()(int64_t index) const {
    void* const element = samedice::ascendc::detail::address(view_, index);
    static thread_local T spare;
    return element != nullptr ? *static_cast<T*>(element) : spare;
  }

  // The same bytes as elements of another type.
  template <typename Other>
  LocalTensor<Other> ReinterpretCast() const {
    return LocalTensor<Other>(samedice::ascendc::detail::reinterpret(view_, sizeof(Other)));
  }

  // The number of elements from here to the end of the buffer, or of the length asked of a TBuf.
  uint32_t GetSize() const { return static_cast<uint32_t>(samedice::ascendc::detail::size(view_)); }

  // Accesses through this pointer are not checked.
  T* GetPhyAddr() const { return static_cast<T*>(samedice::ascendc::detail::address(view_)); }

  const samedice::ascendc::detail::Local& untyped() const { return view_; }

 private:
  samedice::ascendc::detail::Local view_;
};

// A view of the caller's memory.
template <typename T>
class GlobalTensor {
 public:
  // With `elements` given, every access is checked against it.
  void SetGlobalBuffer(T* buffer, uint64_t elements = UINT64_MAX) {
    view_.base = buffer;
    view_.elements = elements;
    view_.first = 0;
    view_.element_bytes = sizeof(T);
  }

  // The view that starts `offset` elements further on.
  GlobalTensor operator[](int64_t offset) const {
    GlobalTensor rest(*this);
    rest.view_.first += static_cast<uint64_t>(offset);
    return rest;
  }

  T GetValue(int64_t index) const {
    T value = T();
    samedice::ascendc::detail::get_value(view_, index, &value);
    return value;
  }

  void SetValue(int64_t index, T value) const {
    samedice::ascendc::detail::set_value(view_, index, &value);
  }

  // For reading; const, so that an assignment to it does not compile and then do nothing.
  typename std::add_const<T>::type operator()(int64_t index) const { return GetValue(index); }

  // The number of elements from here on. It is a fault unless SetGlobalBuffer was given a count.
  uint64_t GetSize() const { return samedice::ascendc::detail::size(view_); }

  const samedice::ascendc::detail::Global& untyped() const { return view_; }

 private:
  samedice::ascendc::detail::Global view_;
};

}  // namespace AscendC
