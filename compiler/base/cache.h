#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <mutex>
#include <string>

namespace opsmith {

// Keeps what was last used, up to a total weight. Safe to use from several threads.
template <typename Value>
class Cache {
 public:
  explicit Cache(int64_t capacity) : room_(capacity) {}

  template <typename Make>
  std::shared_ptr<Value> get(const std::string& key, int64_t weight, const Make& make) {
    std::unique_lock lock(mutex_);
    if (const auto known = std::ranges::find(entries_, key, &Entry::key); known != entries_.end()) {
      entries_.splice(entries_.begin(), entries_, known);
      return known->value;
    }
    for (; room_ < weight && !entries_.empty(); entries_.pop_back())
      room_ += entries_.back().weight;
    lock.unlock();
    std::shared_ptr<Value> value = make();
    lock.lock();
    room_ -= weight;
    entries_.push_front({key, weight, value});
    return value;
  }

 private:
  struct Entry {
    std::string key;
    int64_t weight;
    std::shared_ptr<Value> value;
  };
  std::mutex mutex_;
  std::list<Entry> entries_;
  int64_t room_;
};

}  // namespace opsmith
