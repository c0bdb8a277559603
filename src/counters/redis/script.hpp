#pragma once

#include "counters/redis/link.hpp"
#include "counters/store.hpp"

namespace semel::counters::redis {

/// The demands of an inquiry that go in its next call.
inline std::span<Demand> current_demands(Inquiry& inquiry) {
  return std::span(inquiry.demands).subspan(inquiry.next_demand, inquiry.demands_in_call);
}

/// One run of decide.lua, for inquiries with one time and, in a cluster, one slot.
struct ScriptCall {
  /// With `by_digest` false the script itself is sent, which also teaches it to the server.
  void send(Link& link, bool by_digest, Duration default_lease) const;
  /// Fills in the decisions.
  void read(std::string_view reply) const;

  std::vector<std::shared_ptr<Inquiry>> inquiries;
  std::size_t demands = 0;
};

}  // namespace semel::counters::redis
