// What stands behind a stream: tasks that run one at a time, in order, in the background.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace samedice::acl {

class Queue {
 public:
  // Tasks are numbered from 1.
  using Ticket = std::uint64_t;
  using Work = std::function<void()>;

  // Work on at most this many elements runs in the caller if the queue is idle. It takes about as
  // long as waking a thread and being woken by it.
  static constexpr std::int64_t inline_elements = 32768;

  ~Queue() { close(); }

  // `name` is a literal, for the message if the work throws. Nothing if the queue is closed.
  std::optional<Ticket> submit(const char* name, std::int64_t elements, Work work);

  Ticket last() const;
  bool reached(Ticket ticket) const;
  // Runs the tasks that the worker has not yet started. A launch followed at once by a wait then
  // costs no change of thread, and finds the caller's cache and OpenMP team warm.
  void wait(Ticket ticket);
  bool wait_for(Ticket ticket, std::chrono::milliseconds limit) const;

  // Forgets the failures of the tasks up to `ticket`, and returns the first one's message.
  std::optional<std::string> take_failure(Ticket ticket);

  // Finishes what is queued and ends the thread. A later task starts another.
  void end_thread();
  // The same, and no more tasks are taken.
  void close();

 private:
  struct Task {
    Ticket ticket;
    const char* name;
    Work work;
    int threads;  // the submitter's OpenMP setting, for the worker to adopt
  };
  struct Failed {
    Ticket ticket;
    const char* name;
    std::exception_ptr error;
  };

  bool front_is_due() const;
  Task take_front();
  void serve();
  void run(Task task, std::unique_lock<std::mutex>& lock);

  mutable std::mutex mutex_;
  mutable std::condition_variable progressed_;
  std::condition_variable runnable_;
  std::deque<Task> tasks_;
  std::vector<Failed> failures_;
  Ticket submitted_ = 0;
  Ticket finished_ = 0;
  bool closed_ = false;
  std::thread worker_;  // started by the first task that needs it
};

}  // namespace samedice::acl
