#include "gpu.h"

namespace samedice::acl {

const Gpu* built_in_gpu() { return nullptr; }

}  // namespace samedice::acl
