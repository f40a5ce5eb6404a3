#include "cpu/dropout_bits.h"

#include <algorithm>
#include <cstdlib>
#include <new>

namespace samedice::cpu {
namespace {

using Kind = math::KeepRule::Kind;

std::int64_t bytes_for(std::int64_t bits) { return math::ceil_div<std::int64_t>(bits, 8); }

}  // namespace

std::int64_t DropoutBits::generate_grid(std::int64_t position, std::int64_t count,
                                        std::uint8_t* bits) const {
  const math::GridStream& grid = rule_.grid;
  const math::GridPlace at = grid.place(position);
  const std::int64_t threads =
      std::min(math::ceil_div<std::int64_t>(count, grid.width), grid.threads - at.thread);
  if (grid.width > 1) {
    kernels_.grid(rule_, at, threads, bits, 0);
  } else {
    std::uint8_t planes[4][sizeof small_];
    kernels_.grid(rule_, at, threads, planes[0], sizeof small_);
    std::memcpy(bits, planes[at.word], bytes_for(threads));
  }
  return threads * grid.width;
}

void DropoutBits::generate(std::int64_t position, std::int64_t count, std::uint8_t* bits) const {
  if (!stored_.empty()) {
    std::memcpy(bits, stored_.data() + position / 8, bytes_for(count));
  } else if (rule_.kind == Kind::portable) {
    Axes<1> run;
    run.axis[run.rank++] = {count, {1}};
    read_portable(bits, run, position, 0, count);
  } else if (rule_.kind == Kind::grid) {
    // A turn of the grid ends on a multiple of 256 elements, so each piece starts on a byte.
    for (std::int64_t done = 0; done < count;) {
      done += generate_grid(position + done, count - done, bits + done / 8);
    }
  } else {
    std::memset(bits, rule_.kind == Kind::all ? 0xFF : 0, bytes_for(count));
    for (std::int64_t i = 0; rule_.kind == Kind::grid_f64 && i < count; ++i) {
      const auto [turn, thread] = std::div(position + i, rule_.grid.threads);
      bits[i / 8] |= (math::grid_keeps(rule_, thread, turn) ? 1 : 0) << i % 8;
    }
  }
}

// At width 1 a block's four words go to elements a whole grid apart. Keeping all four turns' bits
// (152 kB for the largest named GPU) saves three quarters of the Philox work.
bool DropoutBits::refill_period(std::int64_t position, std::int64_t ahead) {
  const std::int64_t threads = rule_.grid.threads;
  if (!stored_.empty() || rule_.kind != Kind::grid || rule_.grid.width != 1) return false;
  if (ahead <= threads || threads > 1 << 20) return false;
  // The whole call's grid is the largest.
  const std::int64_t bytes = whole_.grid.threads / 2 + bit_slack;
  if (!period_) period_.reset(new (std::nothrow) std::uint8_t[bytes]());
  if (!period_) return false;
  const std::int64_t step = rule_.grid.place(position).step;
  kernels_.grid(rule_, {0, step, 0}, threads, period_.get(), threads / 8);
  window_ = period_.get();
  window_begin_ = step * 4 * threads;
  window_end_ = window_begin_ + 4 * threads;
  return true;
}

void DropoutBits::refill(std::int64_t position, std::int64_t ahead) {
  if (refill_period(position, ahead)) return;
  window_ = small_;
  window_begin_ = position / 8 * 8;
  window_end_ = std::min(window_begin_ + most_at_once, bytes_for(position + ahead) * 8);
  generate(window_begin_, window_end_ - window_begin_, small_);
}

std::int64_t DropoutBits::enter_launch(std::int64_t position) {
  if (position < launch_.begin || position >= launch_.end) {
    launch_ = whole_.launches.at(position, whole_.grid.offset);
    rule_ = math::within(whole_, launch_);
    window_begin_ = window_end_ = 0;
  }
  return position - launch_.begin;
}

void DropoutBits::append(std::uint8_t* to, std::int64_t at, std::int64_t position,
                         std::int64_t count, std::int64_t ahead) {
  for (std::int64_t done = 0, length = 0; done < count; done += length) {
    const std::int64_t inside = enter_launch(position + done);
    length = std::min(count - done, launch_.end - position - done);
    append_in_launch(to, at + done, inside, length, ahead - done);
  }
}

void DropoutBits::append_in_launch(std::uint8_t* to, std::int64_t at, std::int64_t position,
                                   std::int64_t count, std::int64_t ahead) {
  const bool planes = rule_.kind == Kind::grid && rule_.grid.width == 1;
  if (position % 8 == 0 && at % 8 == 0 && count >= 128 && !planes) {
    return generate(position, count, to + at / 8);
  }
  for (std::int64_t done = 0; done < count;) {
    const std::int64_t next = position + done;
    if (next < window_begin_ || next >= window_end_) refill(next, ahead - done);
    const std::int64_t length = std::min(count - done, window_end_ - next);
    append_bits(to, at + done, window_, next - window_begin_, length);
    done += length;
  }
}

void DropoutBits::read_portable(std::uint8_t* to, const Axes<1>& positions, std::int64_t first,
                                std::int64_t begin, std::int64_t end) const {
  ListedBits listed(rule_.portable, BlockList::capacity);
  std::int64_t at = 0;
  listed.add(positions, first, begin, end, [&] {
    at += listed.draw(to, at, [&](const BlockList& list, std::uint8_t* bits) {
      kernels_.portable({rule_, list, bits});
    });
  });
}

void DropoutBits::read(std::uint8_t* to, const Axes<1>& positions, std::int64_t first,
                       std::int64_t begin, std::int64_t end) {
  if (stored_.empty() && rule_.kind == Kind::portable) {
    return read_portable(to, positions, first, begin, end);
  }
  // Away from its end, a stored mask has slack of its own.
  const std::int64_t safe_bits = 8 * (std::ssize(stored_) - bit_slack);
  std::int64_t at = 0;
  for_each_stream_rows(positions, begin, end, [&](StreamRows<1> rows) {
    for (; rows.count > 0; rows.skip(1), at += rows.length) {
      const std::int64_t position = first + rows.at[0];
      if (position + rows.length <= safe_bits) {
        // Both of the lines that a later row's first words may lie in.
        const std::uint8_t* later =
            &stored_[std::min(position + 24 * rows.step[0], safe_bits) >> 3];
        __builtin_prefetch(later);
        __builtin_prefetch(later + 40);
        append_bits(to, at, stored_.data(), position, rows.length);
      } else {
        append(to, at, position, rows.length, rows.length);
      }
    }
  });
}

bool DropoutBits::one(std::int64_t position, std::int64_t ahead) {
  position = enter_launch(position);
  if (position < window_begin_ || position >= window_end_) refill(position, ahead);
  return (window_[(position - window_begin_) / 8] >> position % 8 & 1) != 0;
}

}  // namespace samedice::cpu
