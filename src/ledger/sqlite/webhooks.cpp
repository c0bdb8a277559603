#include "base/digest.hpp"
#include "base/text.hpp"
#include "ledger/sqlite/records.hpp"

namespace semel::ledger::sqlite {
namespace {

std::string stored_variant(Database& database, Blob digest) {
  auto rows =
      database[R"sql(SELECT variant FROM semel_webhook_ids JOIN semel_webhook_variants USING (expires_at, digest)
                             WHERE digest = ?1)sql"]
          .query(digest);
  return rows.next() ? std::string(rows.bytes(0)) : "";
}

}  // namespace

void accept_event(Database& database, Event& event) {
  const auto [now, early, late] = database.times();
  const Blob digest{bytes_of(event.attempt.digest)};
  const auto& message = event.message;
  const Time expires_at = late + rules::event_id_retention;
  event.known_variant.reset();
  auto& remember = database[R"sql(INSERT INTO semel_webhook_ids VALUES (?2, ?3)
                                  ON CONFLICT (digest) DO UPDATE SET expires_at = ?3 WHERE expires_at <= ?1)sql"];
  if (remember.execute(early, digest, expires_at) == 0) {
    event.known_variant = stored_variant(database, digest);
    database[R"sql(UPDATE semel_outbox_queue SET due_at = ?1, dead = 0
                   WHERE dead AND number = (SELECT number FROM semel_outbox WHERE id = ?2 AND destination = ?3))sql"]
        .execute(now, message.id, message.destination);
    return;
  }
  if (!event.variant.empty()) {
    database["INSERT INTO semel_webhook_variants VALUES (?1, ?2, ?3)"].execute(expires_at, digest, Blob{event.variant});
  }
  // A dead letter can outlive the memory of its id.
  for (auto id = message.id; !add_message(database, message, id, event.head);) id += "+";
}

}  // namespace semel::ledger::sqlite
