// The whole C++ API, except cblas_multiply.h and cublas_multiply.h, which need those libraries.
#pragma once

#include "samedice/cross_entropy.h"
#include "samedice/cuda.h"
#include "samedice/divergence.h"
#include "samedice/dropout.h"
#include "samedice/info.h"
#include "samedice/linear_cross_entropy.h"
#include "samedice/philox.h"
#include "samedice/random.h"
#include "samedice/softmax_dropout.h"
#include "samedice/token_stats.h"
#include "samedice/variates.h"
