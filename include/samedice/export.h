#pragma once

// The library is built with hidden visibility; this marks what it exports.
#define SAMEDICE_API __attribute__((visibility("default")))
