#pragma once

#include "aclnn/acl_meta.h"

// The operators need no set-up: these two do nothing and succeed.
SAMEDICE_ACL_API aclnnStatus aclnnInit(const char* configPath);
SAMEDICE_ACL_API aclnnStatus aclnnFinalize(void);
