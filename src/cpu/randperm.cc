// Sorts by random keys, which are uniform, so their top bits deal them into buckets of even size.
// Keys are drawn again in place of being stored: the output is the only large array.
#include "cpu/randperm.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>
#include <vector>

#include "cpu/copy.h"
#include "cpu/parallel.h"
#include "cpu/random.h"
#include "math/randperm.h"

namespace samedice::cpu {
namespace {

// An item is a key without its bucket's bits, whose lowest bits give way to its index.
using Item = std::uint64_t;

int bits_for(std::uint64_t count) { return static_cast<int>(std::bit_width(count - 1)); }
std::uint64_t top_bits(std::uint64_t value, int count) { return value >> 1 >> (63 - count); }

class Sorter {
 public:
  Sorter(const plan::Randperm& plan, Item* items)
      : plan_(plan),
        items_(items),
        count_(plan.out.size()),
        threads_(threads_for(count_, 1 << 14)),
        index_mask_((Item{1} << bits_for(count_)) - 1),
        // A bucket should fit the cache, and so should the places that are being written.
        bucket_bits_(std::clamp(bits_for(count_) - 12, 0, 12)),
        buckets_(std::int64_t{1} << bucket_bits_),
        starts_(buckets_ + 1) {}

  void run() {
    deal();
    std::int64_t largest = 1;
    for (std::int64_t b = 0; b < buckets_; ++b) {
      largest = std::max(largest, starts_[b + 1] - starts_[b]);
    }
    const std::int64_t most_slots = (std::int64_t{2} << bits_for(largest)) + 1;
    std::vector<Item> sorted(threads_ * largest);
    std::vector<std::int64_t> slots(threads_ * most_slots);
    parallel_for(buckets_, threads_, Schedule::even, [&](int worker, auto begin, auto end) {
      for (std::int64_t b = begin; b < end; ++b) {
        sort_bucket(starts_[b], starts_[b + 1] - starts_[b], &sorted[worker * largest],
                    &slots[worker * most_slots]);
      }
    });
  }

 private:
  // Calls visit(places, index, key) for all keys, with one array of places for each thread's part.
  template <class Visit>
  void each_key(std::vector<std::int64_t>& places, const Visit& visit) const {
    parallel_for(threads_, threads_, Schedule::even, [&](int, auto first_part, auto end_part) {
      constexpr std::int64_t tile = 1536;
      alignas(64) std::uint64_t keys[tile];
      for (std::int64_t part = first_part; part < end_part; ++part) {
        std::int64_t* own = &places[part * buckets_];
        const std::int64_t share = math::ceil_div<std::int64_t>(count_, threads_);
        const std::int64_t end = std::min(count_, share * (part + 1));
        for (std::int64_t first = share * part; first < end; first += tile) {
          const std::int64_t length = std::min(tile, end - first);
          random_block(plan_.keys, {first}, {length}, keys);
          for (std::int64_t i = 0; i < length; ++i) visit(own, first + i, keys[i]);
        }
      }
    });
  }

  void deal() {
    std::vector<std::int64_t> places(threads_ * buckets_);
    each_key(places, [bits = bucket_bits_](std::int64_t* own, std::int64_t, std::uint64_t key) {
      ++own[top_bits(key, bits)];
    });
    std::int64_t next = 0;
    for (std::int64_t b = 0; b < buckets_; starts_[++b] = next) {
      for (int part = 0; part < threads_; ++part) {
        next += std::exchange(places[part * buckets_ + b], next);
      }
    }
    each_key(places, [items = items_, bits = bucket_bits_, mask = index_mask_](
                         std::int64_t* own, std::int64_t index, std::uint64_t key) {
      items[own[top_bits(key, bits)]++] = (key << bits & ~mask) | index;
    });
  }

  void sort_bucket(std::int64_t start, std::int64_t size, Item* sorted, std::int64_t* slots) const {
    if (size == 0) return;
    Item* const items = items_ + start;
    const int bits = bits_for(size) + 1;
    const std::int64_t slot_count = std::int64_t{1} << bits;
    std::fill_n(slots, slot_count + 1, 0);
    for (std::int64_t i = 0; i < size; ++i) ++slots[top_bits(items[i], bits) + 1];
    std::partial_sum(slots, slots + slot_count, slots);
    for (std::int64_t i = 0; i < size; ++i) sorted[slots[top_bits(items[i], bits)]++] = items[i];
    // Most slots hold one item or none. A pass without branches settles all that hold two.
    Item held = sorted[0];
    for (std::int64_t i = 1; i < size; ++i) {
      sorted[i - 1] = std::min(held, sorted[i]);
      held = std::max(held, sorted[i]);
    }
    sorted[size - 1] = held;
    for (std::int64_t i = 1; i < size; ++i) {
      for (std::int64_t j = i; j > 0 && sorted[j] < sorted[j - 1]; --j) {
        std::swap(sorted[j], sorted[j - 1]);
      }
    }
    const Item mask = index_mask_;
    for (std::int64_t i = 0, end = 0; i < size; i = end) {
      items[i] = sorted[i] & mask;
      for (end = i + 1; end < size && (sorted[end] ^ sorted[i]) <= mask; ++end) {
        items[end] = sorted[end] & mask;
      }
      if (end - i > 1) settle(start + i, start + end);
    }
  }

  // Orders indices whose items could not tell their keys apart.
  void settle(std::int64_t begin, std::int64_t end) const {
    const auto key = [this](Item index) {
      std::uint64_t value = 0;
      random_block(plan_.keys, {static_cast<std::int64_t>(index)}, {1}, &value);
      return value;
    };
    std::sort(items_ + begin, items_ + end,
              [&](Item a, Item b) { return std::pair(key(a), a) < std::pair(key(b), b); });
    if (!plan_.ties_offset) return;
    const math::GridStream stream{plan_.keys.seed, *plan_.ties_offset, 0, 1};
    for (std::uint32_t size = 0; begin < end; begin += size) {
      Item* const run = items_ + begin;
      for (size = 1; begin + size < end && key(run[size]) == key(run[0]);) ++size;
      math::shuffle_ties(stream, begin, size, [=](auto a, auto b) { std::swap(run[a], run[b]); });
    }
  }

  const plan::Randperm& plan_;
  Item* items_;
  std::int64_t count_;
  int threads_;
  Item index_mask_;
  int bucket_bits_;
  std::int64_t buckets_;
  std::vector<std::int64_t> starts_;
};

}  // namespace

void randperm(const plan::Randperm& plan) {
  active_isa();  // which may throw, but not on a worker
  if (plan.out.strides[0] == 1) return Sorter(plan, static_cast<Item*>(plan.out.data)).run();
  std::vector<Item> items(plan.out.size());
  Sorter(plan, items.data()).run();
  cpu::copy({items.data(), Layout(DType::i64, plan.out.shape)}, plan.out);
}

}  // namespace samedice::cpu
