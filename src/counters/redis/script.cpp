#include "counters/redis/script.hpp"

#include <openssl/sha.h>

#include <bit>
#include <boost/endian/conversion.hpp>

#include "base/digest.hpp"
#include "base/text.hpp"
#include "embedded/redis_lua.hpp"
#include "rules/algorithms.hpp"

namespace semel::counters::redis {
namespace {

constexpr std::size_t answer_bytes = 34;

void put_double(std::string& out, std::int64_t number) {
  const auto bits = boost::endian::native_to_little(std::bit_cast<std::uint64_t>(static_cast<double>(number)));
  out.append(reinterpret_cast<const char*>(&bits), sizeof bits);
}

std::int64_t double_at(std::string_view bytes, std::size_t offset) {
  return static_cast<std::int64_t>(
      std::bit_cast<double>(boost::endian::load_little_u64(reinterpret_cast<const unsigned char*>(&bytes[offset]))));
}

const std::string& script_digest() {
  static const std::string digest = [] {
    std::array<char, SHA_DIGEST_LENGTH> bytes{};
    SHA1(reinterpret_cast<const unsigned char*>(embedded::decide_lua.data()), embedded::decide_lua.size(),
         reinterpret_cast<unsigned char*>(bytes.data()));
    return to_hex(bytes_of(bytes));
  }();
  return digest;
}

void put_limit(std::string& out, const Limit& limit, Duration default_lease) {
  const rules::Gcra gcra(limit);
  const bool renewed = limit.algorithm == Algorithm::concurrent && limit.window == Limit::max_window;
  out += static_cast<char>(limit.algorithm);
  for (const auto number :
       {limit.capacity(), (renewed ? default_lease : limit.window).count(), gcra.unit(), gcra.drain()}) {
    put_double(out, number);
  }
}

}  // namespace

void ScriptCall::send(Link& link, bool by_digest, Duration default_lease) const {
  const auto count = std::to_string(operations);
  std::vector<std::string_view> words{by_digest ? "EVALSHA" : "EVAL",
                                      by_digest ? script_digest() : embedded::decide_lua, count};
  std::vector<Limit> limits;
  std::string packed_limits;
  std::string packed;
  for (const auto& transaction : transactions) {
    const auto group = current_operations(*transaction);
    for (auto& operation : group) {
      const auto index = std::ranges::find(limits, operation.limit) - limits.begin();
      if (index == std::ssize(limits)) put_limit(packed_limits, limits.emplace_back(operation.limit), default_lease);
      const bool asks = operation.op <= Operation::Op::peek;
      auto& lease = operation.decision.lease;
      if (asks && operation.limit.algorithm == Algorithm::concurrent) {
        lease.serial = (static_cast<std::uint64_t>(random_number()) >> 12) | 1;
      }
      words.emplace_back(operation.key);
      packed += {static_cast<char>(asks && transaction->blocked ? Operation::Op::peek : operation.op),
                 static_cast<char>(&operation == &group.back()), static_cast<char>((index + 1) & 0xff),
                 static_cast<char>((index + 1) >> 8)};
      for (const auto number :
           {operation.amount, lease.since.time_since_epoch().count(), static_cast<std::int64_t>(lease.serial)}) {
        put_double(packed, number);
      }
    }
  }
  const auto& at = transactions.front()->at;
  const auto time = at ? std::to_string(at->time_since_epoch().count()) : "";
  words.insert(words.end(), {time, packed_limits, packed});
  link.send(words);
}

void ScriptCall::read(std::string_view reply) const {
  if (reply.size() != (operations * answer_bytes) + 8) throw Failure("its reply is not the script's");
  const Time now{Duration{double_at(reply, reply.size() - 8)}};
  for (const auto& transaction : transactions) {
    for (auto& operation : current_operations(*transaction)) {
      auto lease = operation.decision.lease;
      auto& decision = operation.decision;
      decision = {.verdict = static_cast<Verdict>(reply[0]),
                  .remaining = double_at(reply, 2),
                  .at = now,
                  .retry_after = Duration{double_at(reply, 10)},
                  .reset_after = Duration{double_at(reply, 18)}};
      operation.charged = reply[1] == 1;
      // For a rate, the serial tells an undo how much was used.
      if (operation.limit.algorithm != Algorithm::concurrent) {
        lease.serial = operation.limit.capacity() - decision.remaining;
      }
      if (operation.charged || operation.op == Operation::Op::renew) {
        decision.lease = {Time{Duration{double_at(reply, 26)}}, lease.serial, operation.amount};
      }
      reply.remove_prefix(answer_bytes);
    }
  }
}

}  // namespace semel::counters::redis
