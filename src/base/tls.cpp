#include "base/tls.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <new>
#include <system_error>

#include "base/address.hpp"
#include "base/text.hpp"

namespace semel {
namespace {

Error openssl_error(std::string_view what, std::string_view path) {
  const auto code = ERR_get_error();
  ERR_clear_error();
  const char* reason = ERR_reason_error_string(code);
  const std::string cause = ERR_SYSTEM_ERROR(code) ? std::generic_category().message(ERR_GET_REASON(code))
                                                   : concat("it must be PEM with no password (",
                                                            reason != nullptr ? reason : "unreadable", ")");
  return Error{concat("cannot use the ", what, " ", path, ": ", cause)};
}

}  // namespace

TlsContext::TlsContext(ssl_ctx_st* context) : context_(context, SSL_CTX_free) {
  if (context == nullptr) throw std::bad_alloc();
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
  // A service has no terminal on which to ask for a key's password.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
}

Result<TlsContext> TlsContext::for_server(const std::string& certificate, const std::string& key) {
  TlsContext tls(SSL_CTX_new(TLS_server_method()));
  auto* context = tls.context_.get();
  if (SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20") != 1) return openssl_error("ciphers", "");
  // AES-128 is the quickest. A client that asks for ChaCha20 first has no AES instructions, and gets its wish.
  SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
  SSL_CTX_set_options(context, SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA);
  if (SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM) != 1) return openssl_error("key", key);
  if (SSL_CTX_use_certificate_chain_file(context, certificate.c_str()) != 1) {
    return openssl_error("certificate", certificate);
  }
  if (SSL_CTX_check_private_key(context) != 1) {
    ERR_clear_error();
    return Error{concat("the key ", key, " does not belong to the certificate ", certificate)};
  }
  return tls;
}

Result<TlsContext> TlsContext::for_client(const std::string& authorities) {
  TlsContext tls(SSL_CTX_new(TLS_client_method()));
  auto* context = tls.context_.get();
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  const int loaded = authorities.empty() ? SSL_CTX_set_default_verify_paths(context)
                                         : SSL_CTX_load_verify_file(context, authorities.c_str());
  if (loaded != 1) return openssl_error("certificate authorities", authorities);
  return tls;
}

ssl_st* TlsContext::new_session(const std::string& server_name) const {
  std::unique_ptr<SSL, decltype(&SSL_free)> session(SSL_new(context_.get()), SSL_free);
  bool ok = session != nullptr;
  if (ok && Address::parse(server_name)) {
    ok = X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session.get()), server_name.c_str()) == 1;
  } else if (ok && !server_name.empty()) {
    SSL_set_hostflags(session.get(), X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    ok = SSL_set1_host(session.get(), server_name.c_str()) == 1 &&
         SSL_set_tlsext_host_name(session.get(), server_name.c_str()) == 1;
  }
  if (!ok) throw std::bad_alloc();
  return session.release();
}

}  // namespace semel
