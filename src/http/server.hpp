#pragma once

#include <memory>
#include <optional>

#include "http/clients.hpp"
#include "http/task.hpp"

namespace semel::http {

struct ServerOptions {
  std::optional<TlsContext> tls;
  /// For a whole head, and for silence in the middle of a request or a reply.
  Duration client_timeout{};
  /// Between requests.
  Duration idle_timeout{};
};

class Handler {
 public:
  virtual ~Handler() = default;

  /// Asked again for each connection and request.
  virtual const ServerOptions& options() const = 0;
  /// A reply that is left unfinished cuts the connection.
  virtual Task<> handle(Exchange& exchange) = 0;
  /// Replies to what could not be taken as a request.
  virtual void refuse(Exchange& exchange, const Fault& fault) = 0;
};

/// Serves the requests of a connection from Capacity::reception, in order, until it closes.
Detached serve(Clients& clients, Accepted accepted, Handler& handler);

/// Why a connection or a request was given no room, or lost it.
Fault no_room(const Client& client);

}  // namespace semel::http
