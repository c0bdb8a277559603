#pragma once

#include "io/connection.hpp"

namespace semel::io {

/// Takes a loop's connections through each turn. They go through each step together: reads, then coroutines, and writes
/// at the turn's end. Our code and the kernel's then each stay in the processor's caches. Nothing waits for more to
/// arrive.
///
/// All reads go to one buffer. A coroutine mostly consumes its input at once, and then no connection needs a buffer of
/// its own.
class Dispatcher {
 public:
  explicit Dispatcher(FairShare* memory) : memory_(memory) {}

  /// Gives each connection that was scheduled one read, and resumes its coroutine if anything has changed.
  void receive();
  /// Sends the output of those that have been flushed.
  void send();
  bool has_work() const { return !ready_.empty() || !flushed_.empty(); }

  // For connections.
  void schedule(Connection& connection) {
    if (!connection.ReadyHook::is_linked()) ready_.push_back(connection);
  }
  void schedule_flush(Connection& connection) {
    if (!connection.FlushHook::is_linked()) flushed_.push_back(connection);
  }
  FairShare* memory() const { return memory_; }
  std::string& tls_records() { return tls_records_; }
  std::span<char> spill_room() { return buffers_->spill; }

 private:
  template <class Hook>
  using List = boost::intrusive::list<Connection, boost::intrusive::base_hook<Hook>, UncountedSize>;

  /// Coroutines run once this much has been read, while it is still in the processor's cache.
  static constexpr std::size_t batch_bytes = std::size_t{32} << 10;

  struct Buffers {
    std::array<char, batch_bytes + Connection::high_water> input;
    std::array<char, Connection::high_water * 2> spill;
  };

  FairShare* memory_;
  /// Not cleared, so that the pages take memory only once they are used.
  std::unique_ptr<Buffers> buffers_ = std::make_unique_for_overwrite<Buffers>();
  std::string tls_records_;
  List<ReadyHook> ready_;
  List<FlushHook> flushed_;
};

}  // namespace semel::io
