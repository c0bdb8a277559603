#pragma once

#include <memory>
#include <string>

#include "base/tls.hpp"
#include "io/socket.hpp"

namespace semel::io {

// These put TLS over a socket. `records` is room for one write's ciphertext, which a loop's sockets share.
std::unique_ptr<Socket> accept_tls(std::unique_ptr<Socket> plain, const TlsContext& context, std::string& records);
std::unique_ptr<Socket> connect_tls(std::unique_ptr<Socket> plain, const TlsContext& context,
                                    const std::string& server_name, std::string& records);

}  // namespace semel::io
