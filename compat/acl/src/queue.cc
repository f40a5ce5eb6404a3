#include "queue.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "samedice/info.h"

namespace samedice::acl {

constexpr int most_threads = 4096;  // set_threads() throws above this, and OpenMP has no limit

std::optional<Queue::Ticket> Queue::submit(const char* name, std::int64_t elements, Work work) {
  std::unique_lock lock(mutex_);
  if (closed_) return std::nullopt;
  const Ticket ticket = submitted_ + 1;
  // A task may fail for lack of memory, and there would be none to note that in.
  failures_.reserve(std::bit_ceil(failures_.size() + (ticket - finished_)));
  if (elements <= inline_elements && finished_ == submitted_) {
    submitted_ = ticket;
    run({ticket, name, std::move(work), 0}, lock);
    if (!tasks_.empty()) runnable_.notify_one();
    return ticket;
  }
  if (!worker_.joinable()) worker_ = std::thread(&Queue::serve, this);
  tasks_.push_back({ticket, name, std::move(work), info().threads});
  submitted_ = ticket;  // last, since the two lines above can throw
  lock.unlock();
  runnable_.notify_one();
  return ticket;
}

// It is not while an earlier task is running, on whichever thread.
bool Queue::front_is_due() const {
  return !tasks_.empty() && tasks_.front().ticket == finished_ + 1;
}

Queue::Task Queue::take_front() {
  Task task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

void Queue::serve() {
  std::unique_lock lock(mutex_);
  const auto dismissed = [this] { return worker_.get_id() != std::this_thread::get_id(); };
  while (true) {
    runnable_.wait(lock, [&] { return front_is_due() || dismissed(); });
    if (dismissed()) return;
    set_threads(std::min(tasks_.front().threads, most_threads));
    run(take_front(), lock);
  }
}

void Queue::run(Task task, std::unique_lock<std::mutex>& lock) {
  lock.unlock();
  std::exception_ptr failure;
  try {
    task.work();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  task.work = nullptr;  // what it holds is released outside the lock
  lock.lock();
  if (failure) failures_.push_back({task.ticket, task.name, std::move(failure)});
  finished_ = task.ticket;
  progressed_.notify_all();
}

Queue::Ticket Queue::last() const {
  const std::lock_guard lock(mutex_);
  return submitted_;
}

bool Queue::reached(Ticket ticket) const {
  const std::lock_guard lock(mutex_);
  return finished_ >= ticket;
}

void Queue::wait(Ticket ticket) {
  std::unique_lock lock(mutex_);
  while (finished_ < ticket) {
    if (front_is_due()) {
      run(take_front(), lock);
    } else {
      progressed_.wait(lock);
    }
  }
  if (front_is_due()) runnable_.notify_one();
}

bool Queue::wait_for(Ticket ticket, std::chrono::milliseconds limit) const {
  std::unique_lock lock(mutex_);
  return progressed_.wait_for(lock, limit, [&] { return finished_ >= ticket; });
}

std::optional<std::string> Queue::take_failure(Ticket ticket) {
  const std::lock_guard lock(mutex_);
  if (failures_.empty() || failures_.front().ticket > ticket) return std::nullopt;
  const Failed first = failures_.front();
  std::erase_if(failures_, [&](const Failed& each) { return each.ticket <= ticket; });
  try {
    std::rethrow_exception(first.error);
  } catch (const std::exception& error) {
    return std::string(first.name) + " failed while it ran: " + error.what();
  }
}

void Queue::end_thread() {
  std::unique_lock lock(mutex_);
  progressed_.wait(lock, [this] { return finished_ == submitted_; });
  std::thread worker = std::move(worker_);
  lock.unlock();
  runnable_.notify_all();
  if (worker.joinable()) worker.join();
}

void Queue::close() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  lock.unlock();
  end_thread();
}

}  // namespace samedice::acl
