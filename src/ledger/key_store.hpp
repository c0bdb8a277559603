#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rules/fingerprint.hpp"
#include "rules/keys.hpp"
#include "rules/ledger_space.hpp"
#include "semel/outbox.hpp"
#include "semel/result.hpp"

namespace semel::ledger {

struct StoredReply {
  int status = 0;
  /// See http::to_stored.
  std::string headers;
  std::string body;

  std::size_t size() const { return headers.size() + body.size(); }
};

/// One try at a key. Only the attempt that holds a key can settle it.
struct Attempt {
  rules::KeyDigest digest{};
  /// Random, so that instances need not agree on it.
  std::int64_t id = 0;
};

struct Operation {
  Attempt attempt;
  rules::Writer writer;
  Duration retention{};
  /// Set if the ledger failed. The change was then most likely not applied, but may have been.
  std::optional<Error> failure;
  /// Goes with a failure: the ledger has room, but this writer has used up its share.
  bool over_share = false;
  /// For KeyLedger's own use.
  Time deadline;
  /// Set by a store that has left it for the next batch.
  bool deferred = false;
  /// The application stores the reply itself, with its effect. PostgreSQL only.
  bool transactional = false;
  /// Runs on the ledger's thread once the change is durable or has failed.
  std::function<void()> done;
};

/// Takes a key, or finds what it holds. A store may give it another attempt id, in place of one whose fate is unknown.
struct Claim : Operation {
  rules::KeyScope scope;
  rules::Fingerprint fingerprint;
  /// A record with this fingerprint is of the same request too.
  rules::Fingerprint known_as;
  /// Method and path, for operators.
  std::string request;
  Duration lease{};
  /// The same request may take over a key whose outcome is unknown.
  bool repeatable = false;
  /// It finds a record, but never takes the key.
  bool only_looks = false;
  /// Set by KeyLedger, to the same effect, when the ledger has no space for this claim.
  rules::LedgerSpace::Verdict space = rules::LedgerSpace::Verdict::fits;
  /// A larger body is not read, so that the caller can first find the memory for it.
  std::size_t max_body_bytes = 16'384;
  /// For the store's own use.
  int deferrals = 0;

  struct Record {
    rules::KeyState state = rules::KeyState::running;
    bool same_request = false;
    /// Only for the same request.
    StoredReply reply;
    /// The size of a body that was too large to read, else 0.
    std::size_t unread_body_bytes = 0;
    /// Only for another request.
    rules::Fingerprint fingerprint;
  };
  /// The answer: none if the key was free. It is then this attempt's, if it `may_take`.
  std::optional<Record> found;

  bool may_take() const { return !only_looks && space == rules::LedgerSpace::Verdict::fits; }
};

/// Ends an attempt. An attempt that was settled as unknown can be settled again.
struct Settlement : Operation {
  rules::Resolution resolution = rules::Resolution::release;
  /// What is stored with the key. A status of 0 stands for no reply.
  int status = 0;
  std::string_view headers;
  std::string_view body;
  /// Set by KeyLedger: the ledger has no space for the body, so the key becomes `not_kept`.
  bool drops_body = false;

  /// The answer, unless there is a failure.
  rules::SettleResult result = rules::SettleResult::failed;
  /// Goes with `receipt_found`.
  StoredReply receipt;

  rules::Resolution stored_resolution() const { return drops_body ? rules::Resolution::not_kept : resolution; }
  std::string_view stored_body() const { return drops_body ? std::string_view() : body; }
  std::size_t reply_bytes() const { return headers.size() + body.size(); }
};

/// Stores an event that came to a webhook route, as a message for the upstream, unless its digest is known. If it is,
/// and its message is a dead letter, that gets another attempt.
struct Event : Operation {
  Message message;
  std::string head;
  /// See rules::WebhookEvent.
  std::string variant;

  /// The answer: for a digest that is known, the variant that came with it.
  std::optional<std::string> known_variant;
};

struct Reaped {
  std::int64_t records = 0;
  /// Of their replies, receipts and payloads.
  std::int64_t bytes = 0;
};

struct SpaceUse {
  std::int64_t used = 0;
  /// How much more its volume has room for, where that can be known.
  std::optional<std::int64_t> room;
};

struct Renewal {
  Attempt attempt;
  Duration lease{};
};

/// A key as an operator sees it.
struct KeyRecord {
  Attempt attempt;
  rules::KeyScope scope;
  rules::KeyState state = rules::KeyState::running;
  std::string request;
  Time created_at;
  Time expires_at;
  StoredReply reply;
  /// With its digest, its place in a list.
  std::int64_t position = 0;
};

/// From either store's row of digest, attempt, the scope's four parts, state, request, the two times, the reply's three
/// and its position.
KeyRecord read_key_record(const auto& row) {
  const auto text = [&](int column) { return std::string(row.bytes(column)); };
  KeyRecord record{.attempt = {.id = row.integer(1)},
                   .scope = {text(2), text(3), text(4), text(5)},
                   .state = static_cast<rules::KeyState>(row.integer(6)),
                   .request = text(7),
                   .created_at = row.time(8),
                   .expires_at = row.time(9),
                   .reply = {static_cast<int>(row.integer(10)), text(11), text(12)},
                   .position = row.integer(13)};
  row.bytes(0).copy(record.attempt.digest.data(), record.attempt.digest.size());
  return record;
}

struct KeyFilter {
  std::optional<rules::KeyDigest> digest;
  std::optional<rules::KeyState> state;
  std::optional<std::string> tenant;
  std::optional<std::string> principal;
  std::optional<std::string> use_case;
  std::optional<std::string> key;
  /// Only those that come after this position and digest.
  std::optional<std::int64_t> after;
  rules::KeyDigest after_digest{};
  std::int64_t limit = 100;
  /// Whether to read the headers and the body too.
  bool with_reply = false;
};

/// The gateway's keys and webhook ids in one database. Every call blocks until it is durable; one thread at a time may
/// call. A record past its time is absent, and rules/key_record.hpp says how the others change.
class KeyStore {
 public:
  /// One call of `reap` stops at about this many bytes of each kind of record.
  static constexpr std::int64_t max_reaped_bytes = std::int64_t{8} << 20;

  /// After the clock was set back, leases are shortened by as much, but to no less than this.
  static constexpr Duration lease_after_clock_step = std::chrono::seconds{15};

  virtual ~KeyStore() = default;

  // These five wait only briefly for a lock. They then fail with a `conflict`, and may be called again.

  /// Answers, fails or defers each, in one commit. They take effect in any order, so a claim may or may not see a
  /// settlement that comes with it.
  virtual void apply(std::span<Settlement* const> settlements, std::span<Claim* const> claims) = 0;
  /// In one commit.
  virtual Result<> accept(std::span<Event* const> events) = 0;
  virtual Result<> renew(std::span<const Renewal> renewals) = 0;
  /// Deletes up to `most` expired records of each kind, keys or not. When it is `short_of_space`, webhooks that have
  /// been delivered go too.
  virtual Result<Reaped> reap(std::int64_t most, bool short_of_space) = 0;
  virtual Result<SpaceUse> measure() = 0;

  /// See rules::ClockWatch::step.
  virtual Duration clock_step() const = 0;
  /// Commits a change that means nothing, to show that the ledger takes writes.
  virtual Result<> probe() = 0;

  /// Newest first.
  virtual Result<std::vector<KeyRecord>> list(const KeyFilter& filter) = 0;
  virtual Result<std::int64_t> count_unknown() = 0;
  /// An operator's word: stores `reply`, or with none frees the key. False if the key has changed since it was `seen`.
  virtual Result<bool> overrule(const KeyRecord& seen, const std::optional<StoredReply>& reply) = 0;
};

}  // namespace semel::ledger
