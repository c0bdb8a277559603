#pragma once

#include <memory>
#include <string>

#include "semel/result.hpp"

struct ssl_ctx_st;
struct ssl_st;

namespace semel {

/// Certificates and TLS settings, shared by any number of threads. TLS 1.2 is the oldest version spoken.
class TlsContext {
 public:
  /// From PEM files: the certificate with its chain, and its key.
  static Result<TlsContext> for_server(const std::string& certificate, const std::string& key);
  /// Trusts the authorities in a PEM file or, if none is named, the system's.
  static Result<TlsContext> for_client(const std::string& authorities);

  /// The caller owns the result. A client's session accepts only a certificate for `server_name`.
  ssl_st* new_session(const std::string& server_name = {}) const;

 private:
  explicit TlsContext(ssl_ctx_st* context);

  std::shared_ptr<ssl_ctx_st> context_;
};

}  // namespace semel
