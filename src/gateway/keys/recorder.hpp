#pragma once

#include "gateway/request.hpp"
#include "rules/keyed_request.hpp"

namespace semel::gateway {

/// Reads a keyed request's reply into memory, to be stored.
class Recorder {
 public:
  /// Who else sees the body as it comes. Both are null for a reply that comes after its client has been answered.
  struct Audience {
    http::BodyFilter* filter = nullptr;
    /// For server-sent events, which cannot wait for their end.
    http::ServerStream* client = nullptr;
  };

  Recorder(http::Call& call, const config::IdempotencySettings& settings, http::Capacity& capacity, CallerHash caller)
      : call_(call), settings_(settings), share_(capacity, caller) {}

  /// Keeps what a replay may repeat of the head that has come.
  rules::event::HeadArrived take_head();

  enum class Progress : std::uint8_t { incomplete, short_of_memory, whole, too_large, broken };
  /// Reads as much of the body as has come. A reply that is `late` never takes more memory than is free.
  Progress read_body(const Audience& audience, bool late);

  const std::string& headers() const { return headers_; }
  const std::string& body() const { return body_; }
  /// Gives the body away, to something that counts it by itself.
  std::string take_body();
  bool is_in_the_way() const { return share_.is_in_the_way(); }

 private:
  bool make_room(bool late);

  http::Call& call_;
  const config::IdempotencySettings& settings_;
  BufferShare share_;
  std::string headers_;
  std::string body_;
};

}  // namespace semel::gateway
