/* One of cuDNN 8's two names for cudnn_ops.h. */
#pragma once

#include "cudnn.h"
