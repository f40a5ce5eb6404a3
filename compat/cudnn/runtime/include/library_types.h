#pragma once

#include "driver_types.h"

/* clang-format off */
typedef SAMEDICE_CUDA_ENUM(libraryPropertyType_t) {
  MAJOR_VERSION = 0,
  MINOR_VERSION = 1,
  PATCH_LEVEL = 2
} libraryPropertyType;
/* clang-format on */
