// The calls that GCC's OpenMP code makes, passed on to a runtime that is found at run time.
//
// A wheel may neither need the system's libgomp nor bring its own: a private copy would keep a
// second pool of threads beside PyTorch's, deaf to torch.set_num_threads. Where the process has no
// runtime and the system has none either, calls use one thread.
#include <dlfcn.h>

#include <atomic>

namespace {

using Body = void (*)(void*);

struct Runtime {
  explicit Runtime(void* library) {
    const auto find = [=]<class Function>(Function*& function, const char* name) {
      function = reinterpret_cast<Function*>(dlsym(library, name));
    };
    find(parallel, "GOMP_parallel");
    find(max_threads, "omp_get_max_threads");
    find(threads, "omp_get_num_threads");
    find(thread, "omp_get_thread_num");
    find(in_parallel, "omp_in_parallel");
  }

  void (*parallel)(Body body, void* data, unsigned threads, unsigned flags);
  int (*max_threads)();
  int (*threads)();
  int (*thread)();
  int (*in_parallel)();
};

bool process_has_one() { return dlsym(RTLD_DEFAULT, "GOMP_parallel") != nullptr; }

// Null while there is none. It keeps looking, since PyTorch may be imported later.
const Runtime* runtime() {
  static void* const installed = process_has_one() ? nullptr : dlopen("libgomp.so.1", RTLD_NOW);
  static std::atomic<bool> found = installed != nullptr;
  if (!found.load(std::memory_order_relaxed)) {
    if (!process_has_one()) return nullptr;
    found.store(true, std::memory_order_relaxed);
  }
  static const Runtime functions(installed != nullptr ? installed : RTLD_DEFAULT);
  return &functions;
}

int ask(int (*Runtime::*question)(), int alone) {
  const Runtime* const found = runtime();
  return found != nullptr ? (found->*question)() : alone;
}

}  // namespace

// Hidden, like all of the module, so they serve the library inside it and nothing else.
extern "C" {

void GOMP_parallel(Body body, void* data, unsigned threads, unsigned flags) {
  const Runtime* const found = runtime();
  found != nullptr ? found->parallel(body, data, threads, flags) : body(data);
}

int omp_get_max_threads() { return ask(&Runtime::max_threads, 1); }
int omp_get_num_threads() { return ask(&Runtime::threads, 1); }
int omp_get_thread_num() { return ask(&Runtime::thread, 0); }
int omp_in_parallel() { return ask(&Runtime::in_parallel, 0); }
}
