/* cuDNN's dropout, on samedice's kernels. */
#pragma once

/* Programs call cudaMalloc on the strength of this header alone. */
#include <cuda_runtime.h>

#include "cudnn_graph.h"
#include "cudnn_ops.h"
#include "cudnn_version.h"
