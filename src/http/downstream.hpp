#pragma once

#include "http/stream.hpp"

namespace semel::http {

/// A connection from a client.
struct Downstream {
  Downstream(io::Loop& loop, const io::Accepted& accepted, const TlsContext* tls)
      : signal(loop), connection(loop, accepted, tls), peer{accepted.peer, accepted.peer.text(), tls != nullptr} {
    connection.watch(&signal);
  }

  io::Signal signal;
  io::Connection connection;
  Peer peer;

  // What Downstreams needs in order to choose a connection to close.

  /// The request that it is in.
  const ServerStream* stream = nullptr;
  /// When its request's head was whole, or else when it became idle.
  Time since = connection.active_at();
  bool has_been_served = false;
};

}  // namespace semel::http
