// Trains a small language model on a file with samedice's dropout and cross-entropy.
#include <samedice/samedice.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>

#include "model.h"
#include "speed_table.h"

namespace example {
namespace {

constexpr std::size_t least_bytes = 10 * (Model::context + 1);
constexpr std::size_t most_bytes = 16 << 20;  // far more than the training gets through

std::string read_text(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"),
                                                             std::fclose);
  std::string text(file ? most_bytes : 0, '\0');
  if (file) text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  if (!file || std::ferror(file.get()) != 0) {
    throw std::runtime_error("cannot read '" + path + "': " + std::strerror(errno));
  }
  if (text.size() < least_bytes) {
    throw std::runtime_error("'" + path + "' has " + std::to_string(text.size()) +
                             " bytes; training needs at least " + std::to_string(least_bytes));
  }
  return text;
}

std::vector<std::size_t> random_places(std::string_view text, std::uint32_t key) {
  std::vector<std::uint32_t> words(Model::batch);
  samedice::philox(samedice::View(words.data(), {Model::batch}), {.key = {key, 1}});
  std::vector<std::size_t> places(words.size());
  for (std::size_t n = 0; n < words.size(); ++n)
    places[n] = Model::context + words[n] % (text.size() - Model::context);
  return places;
}

void train(const std::string& path, std::uint32_t steps) {
  const std::string whole = read_text(path);
  const std::string_view text = std::string_view(whole).substr(0, whole.size() - whole.size() / 10);
  const std::string_view held_out = std::string_view(whole).substr(text.size());
  const samedice::Info info = samedice::info();
  std::printf("samedice %s, instruction set %s, %d threads\n", info.version.data(),
              name_of(info.isa).data(), info.threads);
  std::printf("Training on %zu bytes of %s; the last tenth is held out.\n\n", whole.size(),
              path.c_str());

  Model model;
  double first = 0;
  double last = 0;
  for (std::uint32_t step = 1; step <= steps; ++step) {
    last = model.train(text, random_places(text, step));
    if (step == 1) first = last;
    if (step != 1 && step % (steps / 10) != 0) continue;
    std::printf("[%-20s] step %3u/%u  loss %.3f  held-out %.3f\n",
                std::string(20 * step / steps, '#').c_str(), step, steps, last,
                model.evaluate(held_out, random_places(held_out, 0)));
    std::fflush(stdout);
  }
  std::printf("\nThe loss %s from %.3f to %.3f nats a byte.\n", last < first ? "fell" : "rose",
              first, last);
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: language_model FILE\n", stderr);
    return 2;
  }
  try {
    example::train(argv[1], 300);
    example::print_speed_table();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "language_model: %s\n", error.what());
    return 1;
  }
  return 0;
}
