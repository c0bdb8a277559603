#include "http/stream.hpp"

#include <poll.h>

#include <boost/asio/ssl/error.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/beast/core/flat_buffer.hpp>

#include "http/asio.hpp"

namespace semel::http {
namespace {

using Socket = asio::basic_stream_socket<Tcp, Executor>;
using TlsStream = asio::ssl::stream<Socket&>;

/// Every connection, idle or not, has a read waiting with a buffer of this size.
constexpr std::size_t plain_landing_bytes = 2'048;
constexpr std::size_t tls_landing_bytes = 16'384;
constexpr std::size_t idle_buffer_bytes = 2'048;
/// Buffers that take less together are part of what a connection costs.
constexpr std::size_t min_counted_bytes = 8'192;
/// An output buffer that has held a whole body is given back as soon as it is empty.
constexpr std::size_t max_kept_output_bytes = Stream::high_water * 4;
constexpr std::size_t short_read_bytes = 16'384;
constexpr std::size_t progress_bytes = 16'384;

void release_if_larger(std::string& buffer, std::size_t most) {
  if (buffer.empty() && buffer.capacity() > most) std::string().swap(buffer);
}

}  // namespace

/// Each operation under way holds the driver, so it outlives its Stream until they have all been cancelled.
class Stream::Driver final : public State, public Participant, public std::enable_shared_from_this<Driver> {
 public:
  Driver(Loop& loop, ssl_st* session)
      : loop_(loop),
        memory_(loop.memory()),
        socket_(loop.state().io.get_executor()),
        tls_(session != nullptr ? std::make_unique<TlsStream>(socket_, session) : nullptr),
        landing_(tls_ ? tls_landing_bytes : plain_landing_bytes) {}

  ~Driver() override { set_buffer_bytes(0); }
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;

  void adopt(int socket, bool v6) {
    ErrorCode error;
    socket_.assign(v6 ? Tcp::v6() : Tcp::v4(), socket, error);
    if (error) ::close(socket);
    start(error, TlsStream::server);
  }

  void connect(const Tcp::endpoint& endpoint) {
    socket_.async_connect(endpoint, [self = shared_from_this()](ErrorCode error) {
      self->start(error, TlsStream::client);
      self->notify();
    });
  }

  void resume_reading() {
    if (reading_ || !wants_input()) return;
    progress_at = now();
    read(shared_from_this());
  }

  void need_more() {
    needs_more_ = true;
    resume_reading();
  }

  void wake_coroutine() override { notify(); }

  void read_again(std::shared_ptr<Participant> self) override {
    reading_ = false;
    if (wants_input()) read(std::static_pointer_cast<Driver>(std::move(self)));
  }

  void send_output() override {
    flush_planned_ = false;
    const bool was_sound = !broken;
    flush_now();
    if (broken && was_sound) notify();
  }

  void flush() {
    // A writer may be about to pause, and a planned flush would not wake it.
    if (output.size() >= high_water) return flush_now();
    if (!output.empty() && !std::exchange(flush_planned_, true)) loop_.state().turn.add_writer(shared_from_this());
  }

  void flush_now(std::string_view more = {}) {
    send(more);
    shrink_output(max_kept_output_bytes);
  }

  void shrink_output(std::size_t most) {
    release_if_larger(output, most);
    release_if_larger(sending, most);
    count_buffers();
  }

  void count_buffers() {
    const auto bytes = received_.capacity() + output.capacity() + sending.capacity();
    set_buffer_bytes(bytes < min_counted_bytes ? 0 : bytes);
  }

  void send(std::string_view more) {
    if (broken) return output.clear();
    const auto total = output.size() + more.size();
    std::size_t written = 0;
    if (!tls_ && !writing_ && total > 0) {
      // The kernel nearly always takes it all, and then no handler is needed.
      ErrorCode error;
      written = more.empty() ? socket_.write_some(asio::buffer(output), error)
                             : socket_.write_some(
                                   std::array<asio::const_buffer, 2>{asio::buffer(output), asio::buffer(more)}, error);
      if (error && error != asio::error::would_block) return fail_output(error);
      if (written > 0) active_at = now();
    }
    if (written == total) return output.clear();
    const auto written_of_output = std::min(written, output.size());
    output += more.substr(written - written_of_output);
    if (writing_) return;
    sending.swap(output);
    sent = written_of_output;
    progress_at = now();
    write(shared_from_this());
  }

  void shrink_input() {
    if (!input.empty() || received_.capacity() <= idle_buffer_bytes) return;
    input = {};
    received_ = {};
  }

  bool still_open() {
    pollfd descriptor{socket_.native_handle(), POLLIN | POLLRDHUP, 0};
    return ::poll(&descriptor, 1, 0) == 0;
  }

  void end_output() {
    if (tls_) {
      // With this flag OpenSSL sends its close_notify and does not wait for the peer's.
      SSL_set_shutdown(tls_->native_handle(), SSL_RECEIVED_SHUTDOWN);
      tls_->async_shutdown([self = shared_from_this()](ErrorCode /*ignored*/) { self->shut_down_socket(); });
    } else {
      shut_down_socket();
    }
  }

  void abandon() {
    broken = true;
    ErrorCode ignored;
    socket_.set_option(Socket::linger(true, 0), ignored);
  }

  void close() {
    signal = nullptr;
    ended = broken = true;
    ErrorCode ignored;
    socket_.close(ignored);
  }

 private:
  using Self = std::shared_ptr<Driver>;

  void notify() {
    if (signal != nullptr) signal->notify();
  }

  void shut_down_socket() {
    ErrorCode ignored;
    socket_.shutdown(Socket::shutdown_send, ignored);
  }

  void set_buffer_bytes(std::size_t bytes) {
    if (bytes == buffer_bytes) return;
    if (memory_ != nullptr) memory_->add_to_total(static_cast<std::int64_t>(bytes - buffer_bytes));
    buffer_bytes = bytes;
  }

  bool memory_is_short() const { return memory_ != nullptr && memory_->total() > memory_->limit() / 8 * 5; }

  bool wants_input() const {
    return established && !ended && input.size() < high_water && (input.empty() || needs_more_ || !memory_is_short());
  }

  void note_activity(std::size_t bytes) {
    active_at = now();
    moved_ += bytes;
    if (moved_ < progress_bytes) return;
    moved_ = 0;
    progress_at = active_at;
  }

  void start(ErrorCode error, TlsStream::handshake_type side) {
    if (!error) socket_.set_option(Tcp::no_delay(true), error);
    if (!error) socket_.non_blocking(true, error);
    if (error || !tls_) return establish(error);
    tls_->async_handshake(side, [self = shared_from_this()](ErrorCode result) {
      self->establish(result);
      self->notify();
    });
  }

  void establish(ErrorCode error) {
    established = !error;
    if (established) return resume_reading();
    fail_input(error);
    const auto verdict = tls_ ? SSL_get_verify_result(tls_->native_handle()) : X509_V_OK;
    if (verdict != X509_V_OK)
      failure = std::string("its certificate was refused: ") + X509_verify_cert_error_string(verdict);
  }

  void fail_input(ErrorCode error) {
    ended = true;
    // Many servers close without a TLS close_notify. HTTP's own framing tells whether a message is whole.
    if (established && (error == asio::error::eof || error == asio::ssl::error::stream_truncated)) return;
    cut = broken = true;
    failure = error.message();
  }

  // Reading goes on: the peer may have answered before it stopped listening.
  void fail_output(ErrorCode error) {
    broken = true;
    // The kernel reports a reset once, so the read that follows would take it for a clean end.
    cut = cut || error == asio::error::connection_reset;
    if (failure.empty()) failure = error.message();
    output.clear();
    sending.clear();
    sent = 0;
  }

  void read(Self self) {
    reading_ = true;
    auto handler = [self = std::move(self)](ErrorCode error, std::size_t count) mutable {
      auto& driver = *self;
      driver.receive(error, count);
      driver.loop_.state().turn.add_reader(std::move(self));
    };
    if (tls_) {
      tls_->async_read_some(asio::buffer(landing_), std::move(handler));
    } else {
      socket_.async_read_some(asio::buffer(landing_), std::move(handler));
    }
  }

  void receive(ErrorCode error, std::size_t count) {
    // What did not fit in the landing is read straight into its place.
    const bool overflowed = !error && !tls_ && count == landing_.size();
    const auto rest =
        overflowed ? std::min(socket_.available(error), memory_is_short() ? short_read_bytes : high_water) : 0;
    received_.consume(received_.size() - input.size());
    const auto room = received_.prepare(count + rest);
    std::copy_n(landing_.data(), count, static_cast<char*>(room.data()));
    if (rest > 0) count += socket_.read_some(room + count, error);
    received_.commit(count);
    input = {static_cast<const char*>(received_.data().data()), received_.size()};
    needs_more_ = false;
    count_buffers();
    if (count > 0) note_activity(count);
    if (error && error != asio::error::would_block) fail_input(error);
  }

  void write(Self self) {
    writing_ = true;
    auto handler = [self = std::move(self)](ErrorCode error, std::size_t count) mutable {
      auto& driver = *self;
      driver.writing_ = false;
      driver.sent += count;
      driver.note_activity(count);
      if (error) driver.fail_output(error);
      if (driver.sent < driver.sending.size()) return driver.write(std::move(self));
      driver.sending.clear();
      driver.sent = 0;
      driver.flush_now();
      driver.notify();
    };
    const auto rest = asio::buffer(sending) + sent;
    if (tls_) {
      tls_->async_write_some(rest, std::move(handler));
    } else {
      socket_.async_write_some(rest, std::move(handler));
    }
  }

  Loop& loop_;
  FairShare* memory_;
  Socket socket_;
  std::unique_ptr<TlsStream> tls_;
  std::vector<char> landing_;
  /// Ends with the input.
  boost::beast::flat_buffer received_;
  /// Since `progress_at`.
  std::size_t moved_ = 0;
  bool needs_more_ = false;
  bool reading_ = false;
  bool writing_ = false;
  bool flush_planned_ = false;
};

Stream Stream::accept(Loop& loop, int socket, bool v6, const TlsContext* tls) {
  auto driver = std::make_shared<Driver>(loop, tls != nullptr ? tls->new_session() : nullptr);
  driver->adopt(socket, v6);
  return Stream(std::move(driver));
}

Stream Stream::connect(Loop& loop, const Address& address, std::uint16_t port, const TlsContext* tls,
                       const std::string& server_name) {
  auto driver = std::make_shared<Driver>(loop, tls != nullptr ? tls->new_session(server_name) : nullptr);
  driver->connect({to_asio(address), port});
  return Stream(std::move(driver));
}

Stream::Driver& Stream::driver() { return static_cast<Driver&>(*state_); }

void Stream::consume(std::size_t count) {
  state_->input.remove_prefix(count);
  driver().resume_reading();
}

void Stream::need_more() { driver().need_more(); }

void Stream::take_output(std::string bytes) {
  flush_now();
  if (output().empty()) {
    output() = std::move(bytes);
  } else {
    output() += bytes;
  }
  driver().count_buffers();
}

void Stream::flush() { driver().flush(); }
void Stream::flush_now(std::string_view more) { driver().flush_now(more); }
bool Stream::still_open() { return driver().still_open(); }
void Stream::end_output() { driver().end_output(); }
void Stream::abandon() { driver().abandon(); }

void Stream::shrink() {
  driver().shrink_input();
  shrink_output();
}

void Stream::shrink_output() { driver().shrink_output(idle_buffer_bytes); }

void Stream::close() {
  if (state_) driver().close();
  state_.reset();
}

}  // namespace semel::http
