// A stack of its own, on Boost.Context's switch, with the notes that AddressSanitizer needs.
#pragma once

#include <sys/mman.h>

#include <boost/context/detail/fcontext.hpp>
#include <cstddef>
#include <new>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace samedice::simt {

namespace fcontext = boost::context::detail;

class Fibre {
 public:
  // `body` never returns.
  explicit Fibre(void (*body)())
      : body_(body),
        stack_(mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    if (stack_ == MAP_FAILED) throw std::bad_alloc();
    mprotect(stack_, 4096, PROT_NONE);
    // Stacks that all start on a page would share a few cache sets.
    static std::size_t made = 0;
    const std::size_t used = stack_bytes - made++ % 64 * 64;
    self_.context = fcontext::make_fcontext(static_cast<char*>(stack_) + used, used, enter);
    self_.stack = stack_;
    self_.bytes = stack_bytes;
  }
  Fibre(const Fibre&) = delete;
  Fibre& operator=(const Fibre&) = delete;
  ~Fibre() {
#ifdef __SANITIZE_ADDRESS__
    __asan_unpoison_memory_region(stack_, stack_bytes);
#endif
    munmap(stack_, stack_bytes);
  }

  // Runs it until it calls yield().
  void resume() { switch_to(self_); }
  void yield() { switch_to(caller_); }

 private:
  struct Side {
    fcontext::fcontext_t context = nullptr;
    const void* stack = nullptr;
    std::size_t bytes = 0;
  };
  static constexpr std::size_t stack_bytes = 128 * 1024;

  static void enter(fcontext::transfer_t from) {
    auto* fibre = static_cast<Fibre*>(from.data);
    arrived(fibre->caller_, from, nullptr);
    fibre->body_();
  }

  void switch_to(Side& other) {
    void* frames = nullptr;
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_start_switch_fiber(&frames, other.stack, other.bytes);
#endif
    const fcontext::transfer_t from = fcontext::jump_fcontext(other.context, this);
    arrived(other, from, frames);
  }

  static void arrived(Side& other, fcontext::transfer_t from, [[maybe_unused]] void* frames) {
    other.context = from.fctx;
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(frames, &other.stack, &other.bytes);
#endif
  }

  void (*body_)();
  void* stack_;
  Side self_, caller_;
};

}  // namespace samedice::simt
