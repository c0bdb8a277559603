#pragma once

#include "http/call.hpp"
#include "ledger/outbox.hpp"
#include "simulation/server.hpp"

namespace semel::simulation {

/// Everybody who makes work for Semel: callers of the API, a webhook provider, and the outbox's producer. They retry as
/// the manual tells them to, on any server, and write what they see into the history.
class Clients {
 public:
  Clients(World& world, const Scenario& scenario, History& history, std::span<const std::unique_ptr<Server>> servers,
          sqlite3* database, Plant plant);
  ~Clients();
  Clients(const Clients&) = delete;
  Clients& operator=(const Clients&) = delete;

  bool have_begun_all() const { return history_.operations.size() >= scenario_.operations; }
  bool have_finished() const { return running_ == 0; }
  ledger::OutboxRecords& outbox() { return *outbox_; }

 private:
  /// All that makes an operation's request.
  struct Intent {
    std::size_t operation = 0;
    Operation::Kind kind = Operation::Kind::guarded;
    std::size_t caller = 0;
    /// These two are the operation's own number, unless it borrows an earlier one's.
    std::size_t key = 0;
    std::size_t body = 0;
  };

  io::Detached run_client(std::size_t caller);
  Intent choose_intent(std::size_t caller);
  void produce_message(const Intent& intent);
  io::Task<> pursue(Intent intent, io::Signal& signal);
  io::Detached send_duplicate(Intent intent);
  /// Gives the try's index.
  io::Task<std::size_t> try_once(const Intent& intent, io::Signal& signal);
  static http::RequestHead make_head(const Intent& intent, std::size_t try_index, std::string_view body);
  Random& random() { return world_.scheduler.random; }

  World& world_;
  const Scenario& scenario_;
  History& history_;
  std::span<const std::unique_ptr<Server>> servers_;
  std::vector<http::Origin> origins_;
  Plant plant_;
  std::size_t running_ = 0;
  std::optional<Intent> last_guarded_;

  Machine machine_{world_, address_number(200)};
  std::unique_ptr<ledger::sqlite::Database> database_;
  std::unique_ptr<ledger::OutboxRecords> outbox_;
  io::Loop loop_{machine_.platform()};
  http::Client client_{loop_, 1'024};
};

}  // namespace semel::simulation
