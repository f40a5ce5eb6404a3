// Delivers dropout's decisions in the order in which a destination lies in memory.
#pragma once

#include <cstdint>
#include <span>

#include "cpu/dropout_bits.h"

namespace samedice::cpu {

// Takes decisions, from several threads at once.
class DecisionSink {
 public:
  // A sink that stages what it takes gets no more than this at once.
  static constexpr std::int64_t usual = 3072;
  virtual bool stages() const = 0;

  // `bits`, a buffer with slack, is for elements [begin, begin + count) of the walk. Returns
  // whether it has also done the `next` draw, which may be null.
  virtual bool take(std::int64_t begin, std::int64_t count, const std::uint8_t* bits,
                    const PortableDraw* next) const = 0;

  // Draws whole words of decisions as it takes them, or returns false if it never can.
  virtual bool draw_and_take(std::int64_t /*begin*/, std::int64_t /*count*/,
                             const GridDraw& /*draw*/) const {
    return false;
  }

 protected:
  ~DecisionSink() = default;
};

// `positions` walks the elements in the destination's order, and gives their places in the stream.
class DropoutWalk {
 public:
  DropoutWalk(const math::KeepRule& rule, std::span<const std::uint8_t> stored, std::int64_t first,
              const Axes<1>& positions);

  // Whether every `begin` is a multiple of 64.
  bool in_order() const { return across_ < 0; }

  void run(const DecisionSink& sink) const;

 private:
  void straight(std::int64_t begin, std::int64_t end, const DecisionSink& sink) const;
  void pipelined(std::int64_t begin, std::int64_t end, const DecisionSink& sink) const;
  void by_turns(std::int64_t begin, std::int64_t end, const DecisionSink& sink) const;
  void permuted(const DecisionSink& sink) const;

  const DropoutKernels& kernels_;
  const math::KeepRule& rule_;
  std::span<const std::uint8_t> stored_;
  std::int64_t first_;
  Axes<1> positions_;
  std::int64_t count_;
  int threads_;
  int across_ = -1;  // the outer axis along which the stream runs, if the inner one is not
};

}  // namespace samedice::cpu
