#include "io/tls_socket.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <optional>
#include <utility>

namespace semel::io {
namespace {

/// So many records leave in one call. More would no longer be in the processor's cache when the kernel copies them.
constexpr std::size_t max_bytes_a_write = std::size_t{128} << 10;

/// Codes above zero are OpenSSL's errors, and those below are its verdicts on a certificate.
class TlsErrors final : public std::error_category {
 public:
  const char* name() const noexcept override { return "tls"; }

  std::string message(int code) const override {
    if (code < 0) return std::string("its certificate was refused: ") + X509_verify_cert_error_string(-code);
    const char* reason = ERR_reason_error_string(static_cast<unsigned long>(code));
    return reason != nullptr ? reason : "the TLS session failed";
  }
};

std::error_code tls_error(long code) {
  static const TlsErrors category;
  return {static_cast<int>(code), category};
}

/// OpenSSL reads straight from the plain socket, and writes its records to memory, so that many leave together.
class TlsSocket final : public Socket {
 public:
  TlsSocket(std::unique_ptr<Socket> plain, SSL* session, std::string& records)
      : plain_(std::move(plain)), session_(session, SSL_free), records_(records) {
    BIO* bio = BIO_new(bio_method());
    if (bio == nullptr) throw std::bad_alloc();
    BIO_set_data(bio, this);
    BIO_set_init(bio, 1);
    SSL_set_bio(session, bio, bio);
    SSL_set_read_ahead(session, 1);
    // An idle connection then holds no buffer.
    SSL_set_mode(session, SSL_MODE_RELEASE_BUFFERS);
  }

  std::error_code establish() override {
    if (const auto error = plain_->establish()) return error;
    const int result = SSL_do_handshake(session_.get());
    const auto handshake_error = result == 1 ? std::error_code() : error_after(result);
    // Also after a failure, so that the peer gets the alert.
    const auto write_error = send_records();
    if (result == 1) return write_error;
    if (!handshake_error) return std::make_error_code(std::errc::connection_aborted);
    return handshake_error == would_block() && write_error ? write_error : handshake_error;
  }

  bool may_read() const override { return input_end_ || may_have_input_ || plain_->may_read(); }

  Transfer read(std::span<char> into) override {
    std::size_t filled = 0;
    while (!input_end_ && filled < into.size() && may_read()) {
      std::size_t count = 0;
      const int result = SSL_read_ex(session_.get(), &into[filled], into.size() - filled, &count);
      filled += count;
      may_have_input_ = result == 1 && SSL_has_pending(session_.get()) == 1;
      const auto error = result == 1 ? would_block() : error_after(result);
      if (error != would_block()) input_end_ = error;
      if (result != 1) break;
    }
    // Reading can call for an answer, such as an alert. If that cannot be sent, the next write says so.
    (void)send_records();
    if (filled > 0) return {filled};
    return {0, input_end_.value_or(would_block())};
  }

  bool is_quiet() override { return !input_end_ && !may_have_input_ && plain_->is_quiet(); }

  Transfer write(std::string_view first, std::string_view second) override {
    std::size_t taken = 0;
    auto error = send_records();
    while (!error && held_back_.empty() && !(first.empty() && second.empty())) {
      for (auto* piece : {&first, &second}) {
        const auto part = piece->substr(0, max_bytes_a_write);
        if (!part.empty() && !encrypt(part)) return {taken, std::make_error_code(std::errc::broken_pipe)};
        piece->remove_prefix(part.size());
        taken += part.size();
        if (!piece->empty()) break;
      }
      error = send_records();
    }
    return {taken, error};
  }

  std::size_t held_back() const override { return held_back_.size(); }
  void expect_end() override { plain_->expect_end(); }

  void end_output() override {
    // The first call sends the close_notify and does not wait for the peer's. Reading goes on.
    SSL_shutdown(session_.get());
    ERR_clear_error();
    ends_output_ = true;
    (void)send_records();
  }

  void reset_on_close() override { plain_->reset_on_close(); }

 private:
  static const BIO_METHOD* bio_method() {
    static const BIO_METHOD* const method = [] {
      auto* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "semel");
      BIO_meth_set_read_ex(made, read_records);
      BIO_meth_set_write_ex(made, write_records);
      BIO_meth_set_ctrl(made, [](BIO*, int command, long, void*) { return command == BIO_CTRL_FLUSH ? 1L : 0L; });
      return made;
    }();
    return method;
  }

  static int read_records(BIO* bio, char* into, std::size_t most, std::size_t* count) {
    auto& self = *static_cast<TlsSocket*>(BIO_get_data(bio));
    const auto done = self.plain_->read({into, most});
    BIO_clear_retry_flags(bio);
    if (done.error == would_block()) BIO_set_retry_read(bio);
    self.plain_error_ = done.error;
    self.plain_ended_ = done.bytes == 0 && done.error != would_block();
    *count = done.bytes;
    return done.bytes > 0 ? 1 : 0;
  }

  static int write_records(BIO* bio, const char* bytes, std::size_t size, std::size_t* count) {
    static_cast<TlsSocket*>(BIO_get_data(bio))->records_.append(bytes, size);
    *count = size;
    return 1;
  }

  bool encrypt(std::string_view plaintext) {
    std::size_t count = 0;
    if (SSL_write_ex(session_.get(), plaintext.data(), plaintext.size(), &count) == 1) return true;
    ERR_clear_error();
    records_.clear();
    return false;
  }

  /// Leaves the shared buffer empty. What the kernel does not take is held back, which is no error.
  std::error_code send_records() {
    Transfer done;
    if (!held_back_.empty() || !records_.empty()) {
      done = held_back_.empty() ? plain_->write(records_, {}) : plain_->write(held_back_, records_);
      const auto of_held_back = std::min(done.bytes, held_back_.size());
      held_back_.erase(0, of_held_back);
      held_back_.append(records_, done.bytes - of_held_back);
      records_.clear();
      if (held_back_.empty()) held_back_.shrink_to_fit();
    }
    if (held_back_.empty() && std::exchange(ends_output_, false)) plain_->end_output();
    return done.error == would_block() ? std::error_code() : done.error;
  }

  /// For a call of OpenSSL's that did not succeed. No error means that the input has ended. Many servers close without
  /// a close_notify, and HTTP's own framing tells whether a message is whole.
  std::error_code error_after(int result) {
    // SSL_get_error would believe an error that other code has left in the thread's queue.
    if (SSL_want_read(session_.get()) && plain_error_ == would_block()) return would_block();
    const int kind = SSL_get_error(session_.get(), result);
    const auto code = ERR_peek_last_error();
    // An error left in the thread's queue would be taken for that of another connection.
    ERR_clear_error();
    if (kind == SSL_ERROR_ZERO_RETURN) return {};
    if (plain_ended_) return plain_error_;
    const long verdict = SSL_get_verify_result(session_.get());
    return tls_error(verdict != X509_V_OK ? -verdict : std::max(1L, static_cast<long>(code & ERR_SYSTEM_MASK)));
  }

  std::unique_ptr<Socket> plain_;
  std::unique_ptr<SSL, decltype(&SSL_free)> session_;
  std::string& records_;
  std::string held_back_;
  /// Of the plain socket's last read.
  std::error_code plain_error_;
  bool plain_ended_ = false;
  /// How the input has ended. It is reported after the bytes that came before it.
  std::optional<std::error_code> input_end_;
  /// OpenSSL may have read a record ahead, also during the handshake.
  bool may_have_input_ = true;
  bool ends_output_ = false;
};

}  // namespace

std::unique_ptr<Socket> accept_tls(std::unique_ptr<Socket> plain, const TlsContext& context, std::string& records) {
  auto* session = context.new_session();
  SSL_set_accept_state(session);
  return std::make_unique<TlsSocket>(std::move(plain), session, records);
}

std::unique_ptr<Socket> connect_tls(std::unique_ptr<Socket> plain, const TlsContext& context,
                                    const std::string& server_name, std::string& records) {
  auto* session = context.new_session(server_name);
  SSL_set_connect_state(session);
  return std::make_unique<TlsSocket>(std::move(plain), session, records);
}

}  // namespace semel::io
