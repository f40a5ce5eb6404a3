#pragma once

namespace samedice::compat {

// The library's one T. It is never destroyed, because programs release handles and memory from
// their own static destructors.
template <class T, auto... arguments>
T& immortal() {
  static T* const object = new T(arguments...);
  return *object;
}

}  // namespace samedice::compat
