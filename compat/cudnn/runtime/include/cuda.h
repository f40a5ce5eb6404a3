/* For programs that include this header out of habit. There is no driver API. */
#pragma once

#include "cuda_runtime_api.h"

#define CUDA_VERSION CUDART_VERSION
