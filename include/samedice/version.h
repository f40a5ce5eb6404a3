// The release that these headers belong to. info().version gives that of the library in use.
#pragma once

#define SAMEDICE_VERSION_MAJOR 0
#define SAMEDICE_VERSION_MINOR 1
#define SAMEDICE_VERSION_PATCH 0

// For #if: release 1.2.3 is 10203.
#define SAMEDICE_VERSION \
  (SAMEDICE_VERSION_MAJOR * 10000 + SAMEDICE_VERSION_MINOR * 100 + SAMEDICE_VERSION_PATCH)
