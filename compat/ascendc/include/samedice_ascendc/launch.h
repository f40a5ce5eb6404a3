// Runs a kernel over several blocks, in place of kernel<<<blocks, nullptr, stream>>>(...).
//
// A call that misuses AscendC is a fault. It does nothing, its cause goes to stderr, and its block
// writes nothing more to global memory. Nothing is thrown, because kernels have C linkage.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <type_traits>

#include "samedice_ascendc/detail.h"

namespace samedice {
namespace ascendc {

struct Status {
  std::string fault;  // the cause, or empty

  bool ok() const { return fault.empty(); }
};

// Calls `kernel` once for each block, on as many threads as samedice may use, and waits for all of
// them. The status holds the first fault of the lowest block that had one.
inline Status launch(int64_t blocks, const std::function<void()>& kernel) {
  return {detail::run_kernel(blocks, kernel)};
}

// Returns and clears the fault of a kernel that this thread called as a plain function.
inline Status take_fault() { return {detail::clear_fault()}; }

namespace detail {

// Host code holds void* or float* where a kernel takes GM_ADDR.
template <typename Parameter, typename T>
typename std::enable_if<std::is_pointer<Parameter>::value, Parameter>::type pass(T* pointer) {
  return static_cast<Parameter>(const_cast<void*>(static_cast<const void*>(pointer)));
}

template <typename Parameter, typename T>
const T& pass(const T& value) {
  return value;
}

template <typename... Parameters, typename... Arguments>
std::function<void()> with_arguments(void (*kernel)(Parameters...), Arguments... arguments) {
  static_assert(sizeof...(Parameters) == sizeof...(Arguments),
                "launch: give one argument for each of the kernel's parameters");
  return std::bind(kernel, pass<Parameters>(arguments)...);
}

}  // namespace detail

// The same for kernel(arguments...). Any pointer may stand for a GM_ADDR.
template <typename... Parameters, typename... Arguments>
Status launch(int64_t blocks, void (*kernel)(Parameters...), Arguments... arguments) {
  return launch(blocks, detail::with_arguments(kernel, arguments...));
}

}  // namespace ascendc
}  // namespace samedice

// Defines aclrtlaunch_<kernel>(blocks, stream, arguments...), which the device's build generates.
// It waits for the ACL stream's earlier work, runs the kernel, and returns 0 or an aclError.
#define SAMEDICE_DEFINE_ACLRTLAUNCH(kernel)                                                 \
  template <typename... Arguments>                                                          \
  uint32_t aclrtlaunch_##kernel(uint32_t blocks, void* stream, Arguments... arguments) {    \
    return ::samedice::ascendc::detail::launch_on_stream(                                   \
        blocks, stream, ::samedice::ascendc::detail::with_arguments(kernel, arguments...)); \
  }

// That function's name.
#define ACLRT_LAUNCH_KERNEL(kernel) aclrtlaunch_##kernel
