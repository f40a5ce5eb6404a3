/* Declares nothing more. It keeps an installed cuDNN's header of this name from being found. */
#pragma once

#include "cudnn_ops.h"
