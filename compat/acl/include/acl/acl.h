// samedice's stand-in for the ACL runtime. docs/vendor/acl.md says what it covers.
#pragma once

#include "acl/acl_base.h"
#include "acl/acl_rt.h"

// `configPath` is not read, and may be null.
SAMEDICE_ACL_API aclError aclInit(const char* configPath);
// Waits for all queued work. aclInit may be called again afterwards.
SAMEDICE_ACL_API aclError aclFinalize(void);
