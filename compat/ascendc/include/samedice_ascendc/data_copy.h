// Copies between global and local memory. A LocalTensor must start on a 32-byte boundary.
#pragma once

#include <cstdint>

#include "samedice_ascendc/detail.h"
#include "samedice_ascendc/tensor.h"

namespace AscendC {

// `count` elements, which must fill whole units of 32 bytes.
template <typename T>
void DataCopy(const GlobalTensor<T>& dst, const LocalTensor<T>& src, int64_t count) {
  samedice::ascendc::detail::data_copy(dst.untyped(), src.untyped(), count);
}

template <typename T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, int64_t count) {
  samedice::ascendc::detail::data_copy(dst.untyped(), src.untyped(), count);
}

template <typename T>
void DataCopy(const LocalTensor<T>& dst, const LocalTensor<T>& src, int64_t count) {
  samedice::ascendc::detail::data_copy(dst.untyped(), src.untyped(), count);
}

struct DataCopyExtParams {
  DataCopyExtParams(uint16_t blocks = 1, uint32_t bytes = 0, uint32_t src_stride = 0,
                    uint32_t dst_stride = 0, uint32_t reserved = 0)
      : blockCount(blocks),
        blockLen(bytes),
        srcStride(src_stride),
        dstStride(dst_stride),
        rsv(reserved) {}

  uint16_t blockCount;  // only 1 is supported, so the strides have no effect
  uint32_t blockLen;    // in bytes
  uint32_t srcStride;
  uint32_t dstStride;
  uint32_t rsv;
};

// Copies out any number of bytes.
template <typename T>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src,
                 const DataCopyExtParams& params) {
  samedice::ascendc::detail::data_copy_pad(dst.untyped(), src.untyped(), params.blockCount,
                                           params.blockLen);
}

}  // namespace AscendC
