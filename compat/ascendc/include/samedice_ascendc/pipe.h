// Local memory: a TPipe owns it, and queues and plain buffers hand it out.
#pragma once

#include <cstdint>
#include <memory>

#include "samedice_ascendc/detail.h"
#include "samedice_ascendc/tensor.h"

namespace AscendC {

enum class TPosition { VECIN, VECOUT, VECCALC };
using QuePosition = TPosition;

// Each buffer goes round: AllocTensor, EnQue, DeQue, FreeTensor. At most Depth wait in the queue.
template <TPosition Position, int32_t Depth>
class TQue {
 public:
  template <typename T>
  LocalTensor<T> AllocTensor() {
    return LocalTensor<T>(samedice::ascendc::detail::alloc_tensor(pool_.get()));
  }

  template <typename T>
  bool EnQue(const LocalTensor<T>& tensor) {
    return samedice::ascendc::detail::enqueue(pool_.get(), Depth, tensor.untyped());
  }

  template <typename T>
  LocalTensor<T> DeQue() {
    return LocalTensor<T>(samedice::ascendc::detail::dequeue(pool_.get()));
  }

  template <typename T>
  void FreeTensor(const LocalTensor<T>& tensor) {
    samedice::ascendc::detail::free_tensor(pool_.get(), tensor.untyped());
  }

 private:
  friend class TPipe;
  std::shared_ptr<samedice::ascendc::detail::Pool> pool_;
};

// One buffer for intermediate values.
template <TPosition Position = TPosition::VECCALC>
class TBuf {
 public:
  template <typename T>
  LocalTensor<T> Get() {
    return LocalTensor<T>(samedice::ascendc::detail::whole_buffer(pool_.get()));
  }

  // Its first `length` elements.
  template <typename T>
  LocalTensor<T> Get(int64_t length) {
    return LocalTensor<T>(
        samedice::ascendc::detail::part_of_buffer(pool_.get(), length, sizeof(T)));
  }

 private:
  friend class TPipe;
  std::shared_ptr<samedice::ascendc::detail::Pool> pool_;
};

// Buffers last as long as their pipe. Their sizes are rounded up to a multiple of 32 bytes.
class TPipe {
 public:
  TPipe() : pipe_(samedice::ascendc::detail::open_pipe()) {}
  TPipe(const TPipe&) = delete;
  TPipe& operator=(const TPipe&) = delete;

  template <TPosition Position, int32_t Depth>
  bool InitBuffer(TQue<Position, Depth>& queue, int64_t count, int64_t bytes) {
    return samedice::ascendc::detail::init_buffer(pipe_.get(), queue.pool_, count, bytes);
  }

  template <TPosition Position>
  bool InitBuffer(TBuf<Position>& buffer, int64_t bytes) {
    return samedice::ascendc::detail::init_buffer(pipe_.get(), buffer.pool_, 1, bytes);
  }

 private:
  std::shared_ptr<samedice::ascendc::detail::Pipe> pipe_;
};

}  // namespace AscendC
