#include "counters/redis/topology.hpp"

#include "base/text.hpp"

namespace semel::counters::redis {

std::vector<SlotRange> Topology::discover() {
  if (config_.kind == Config::Kind::single) return {{.server = config_.seeds.front()}};
  const bool sentinels = config_.kind == Config::Kind::sentinel;
  std::optional<Failure> failure;
  for (auto tries = informants_.size(); tries > 0; --tries) {
    try {
      if (!link_ || link_->is_closed()) {
        link_.emplace(informants_.front(), config_, sentinels ? config_.sentinel_login : config_.login);
      }
      return sentinels ? ask_sentinel() : ask_cluster();
    } catch (const Failure& cause) {
      // A server that is away must not hide what another says is wrong.
      if (!failure || failure->kind() == outage) failure = failure_at(informants_.front(), cause);
      link_.reset();
      std::ranges::rotate(informants_, informants_.begin() + 1);
    }
  }
  throw Failure(*failure);
}

std::vector<SlotRange> Topology::ask_sentinel() {
  const auto reply = link_->call({"SENTINEL", "get-master-addr-by-name", config_.service});
  const auto parts = items_of(*reply);
  if (parts.size() != 2) throw Failure("this sentinel knows no primary of that name", misconfiguration);
  return {{.server = {std::string(text_of(*parts[0])),
                      static_cast<std::uint16_t>(to_integer(text_of(*parts[1])).value_or(0))}}};
}

std::vector<SlotRange> Topology::ask_cluster() {
  link_->send(std::array<std::string_view, 2>{"CLUSTER", "SLOTS"});
  const auto reply = link_->receive();
  if (reply->type == REDIS_REPLY_ERROR) {
    // Redis Enterprise can put a cluster behind one endpoint, which takes every slot and lacks this command.
    const auto error = text_of(*reply);
    if (error.starts_with("ERR unknown ") || error.starts_with("ERR command is not allowed")) {
      return {{.server = informants_.front()}};
    }
    throw failure_from_reply(error);
  }
  std::vector<SlotRange> ranges;
  // The servers that it names can tell next time, so that the URL's may all be replaced.
  std::vector<HostPort> informants{informants_.front()};
  const auto know = [&](const HostPort& server) {
    if (std::ranges::count(informants, server) == 0) informants.push_back(server);
  };
  for (const auto* item : items_of(*reply)) {
    const auto parts = items_of(*item);
    if (parts.size() < 3 || parts[2]->elements < 2) continue;
    const auto host = text_of(*parts[2]->element[0]);
    ranges.push_back({static_cast<std::size_t>(parts[0]->integer) % slot_count,
                      static_cast<std::size_t>(parts[1]->integer) % slot_count,
                      {host.empty() ? informants_.front().host : std::string(host),
                       static_cast<std::uint16_t>(parts[2]->element[1]->integer)}});
    know(ranges.back().server);
  }
  if (ranges.empty()) throw Failure("the cluster has no slots assigned");
  std::ranges::for_each(config_.seeds, know);
  informants_ = std::move(informants);
  return ranges;
}

}  // namespace semel::counters::redis
