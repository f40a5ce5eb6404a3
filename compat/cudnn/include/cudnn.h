/* cuDNN's dropout, on samedice's kernels. */
#pragma once

/* Programs call cudaMalloc on the strength of this header alone. Some include it inside
 * extern "C", where the runtime's templates would not compile. */
#ifdef __cplusplus
extern "C++" {
#endif
#include <cuda_runtime.h>
#ifdef __cplusplus
}
#endif

#include "cudnn_graph.h"
#include "cudnn_ops.h"
#include "cudnn_version.h"
