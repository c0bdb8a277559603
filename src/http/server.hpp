#pragma once

#include <optional>

#include "http/downstreams.hpp"

namespace semel::http {

struct ServerOptions {
  std::optional<TlsContext> tls;
  /// For a whole head, and for silence in the middle of a request or a response.
  Duration client_timeout{};
  /// Between requests.
  Duration idle_timeout{};
};

class Handler {
 public:
  virtual ~Handler() = default;

  /// Asked again for each connection and request.
  virtual const ServerOptions& options() const = 0;
  /// A response that is left unfinished cuts the connection.
  virtual io::Task<> handle(ServerStream& stream) = 0;
  /// Responds to what could not be taken as a request.
  virtual void refuse(ServerStream& stream, const Fault& fault) = 0;
};

/// Serves the requests of a connection that Capacity::counting has counted, in order, until it closes.
io::Detached serve(Downstreams& downstreams, io::Accepted accepted, Handler& handler);

}  // namespace semel::http
