#include "http/http1/reader.hpp"

#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/rfc7230.hpp>
#include <cstring>

namespace semel::http::http1 {
namespace {

namespace beast = boost::beast;
using Kind = Fault::Kind;
using ErrorCode = boost::system::error_code;
using KnownName = beast::http::field;

constexpr std::size_t max_chunk_line_bytes = 16'384;
constexpr std::string_view end_of_head = "\r\n\r\n";

template <class Head>
constexpr bool is_request = std::is_same_v<Head, RequestHead>;

std::string_view describe(ErrorCode error) {
  using E = beast::http::error;
  if (error == E::bad_line_ending) return "A line does not end in CR LF.";
  if (error == E::bad_method || error == E::bad_target) return "The request line is not valid HTTP.";
  if (error == E::bad_version || error == E::bad_status) return "The first line is not HTTP/1.1 or HTTP/1.0.";
  if (error == E::bad_content_length || error == E::multiple_content_length || error == E::bad_transfer_encoding) {
    return "The body's length is invalid or is given in more than one way.";
  }
  if (error == E::bad_chunk || error == E::bad_chunk_extension) return "The chunked body is malformed.";
  return "A header is malformed.";
}

bool is_host(std::string_view text) {
  return std::ranges::all_of(text, [](char c) {
    return is_alphanumeric(c) || c == '.' || c == ':' || c == '-' || c == '_' || c == '[' || c == ']' || c == '~' ||
           c == '%';
  });
}

bool travels_end_to_end(std::string_view name) {
  return !is_framing_header(name) && !iequals(name, "Proxy-Authenticate") && !iequals(name, "Proxy-Authorization");
}

/// Puts the headers that travel from end to end into `headers`, and the other lines of a whole head into `rest`. Those
/// headers are most of a head, and Beast, which looks at one byte at a time, would take longer over them than all else
/// in a request. It gives the fault of a line that is not plainly a header.
std::optional<Fault> split_head(std::string_view text, Headers& headers, std::string& rest) {
  constexpr std::string_view line_end = "\r\n";
  text = headers.start_with(text);
  const auto cut_line = [&] {
    const auto line = text.substr(0, text.find('\n') + 1);
    text.remove_prefix(line.size());
    return line;
  };
  rest = cut_line();
  for (std::size_t count = 1; text.size() > line_end.size(); ++count) {
    const auto line = cut_line();
    if (line.starts_with(' ') || line.starts_with('\t')) {
      return Fault{Kind::malformed, "A header is folded over several lines."};
    }
    const auto name = line.substr(0, token_size(line));
    const auto colon_and_value = line.substr(name.size(), line.size() - name.size() - line_end.size());
    if (name.empty() || !line.ends_with(line_end) || !colon_and_value.starts_with(':') ||
        !is_header_value(colon_and_value)) {
      return Fault{Kind::malformed, "A header is malformed."};
    }
    if (count > max_headers) return Fault{Kind::head_too_large, "There are more than 256 headers."};
    if (travels_end_to_end(name)) {
      headers.add_parsed(name, trim(colon_and_value.substr(1)));
    } else {
      rest += line;
    }
  }
  rest += line_end;
  return std::nullopt;
}

}  // namespace

/// Beast reads the first line and the headers that concern the connection, and decodes chunks.
template <class Head>
class Reader<Head>::Parser final : public beast::http::basic_parser<is_request<Head>> {
  using Base = beast::http::basic_parser<is_request<Head>>;
  using View = beast::string_view;

 public:
  explicit Parser(Reader& reader) : reader_(reader) {
    Base::header_limit(max_head_bytes);
    Base::body_limit(boost::none);
    Base::skip(reader.answers_head_request_);
  }

  struct Step {
    std::size_t consumed = 0;
    std::string_view body;
    bool needs_more = false;
  };

  Step parse(std::string_view input) {
    ErrorCode error;
    body_ = {};
    const auto consumed = Base::put(boost::asio::buffer(input), error);
    const bool needs_more = error && error == beast::http::error::need_more;
    if (error && !needs_more) refuse(Kind::malformed, describe(error));
    return {consumed, body_, needs_more};
  }

 private:
  void refuse(Kind kind, std::string_view detail) {
    if (!reader_.fault_) reader_.fault_ = {kind, detail};
  }

  void on_request_impl(beast::http::verb /*verb*/, View method, View target, int version, ErrorCode& /*ec*/) override {
    reader_.options_.is_http_1_1 = version == 11;
    if constexpr (is_request<Head>) {
      reader_.head_.method = std::string_view(method);
      reader_.head_.target = std::string_view(target);
    }
  }

  void on_response_impl(int status, View reason, int version, ErrorCode& /*ec*/) override {
    reader_.options_.is_http_1_1 = version == 11;
    if constexpr (!is_request<Head>) {
      reader_.head_.status = status;
      reader_.head_.reason.emplace(std::string_view(reason));
    }
    if (status < 100 || status > 599) refuse(Kind::malformed, "The status is not from 100 to 599.");
  }

  void on_field_impl(KnownName known, View /*name*/, View value, ErrorCode& error) override {
    if (in_trailers_) return;
    take_header(known, value);
    if (reader_.fault_) error = beast::http::error::bad_field;
  }

  void take_header(KnownName known, std::string_view value) {
    auto& options = reader_.options_;
    switch (known) {
      case KnownName::host:
        if constexpr (is_request<Head>) reader_.head_.host = value;
        ++host_count_;
        break;
      case KnownName::transfer_encoding:
        if (!iequals(value, "chunked")) refuse(Kind::unsupported, "The only Transfer-Encoding understood is chunked.");
        if (!options.is_http_1_1) refuse(Kind::malformed, "HTTP/1.0 has no Transfer-Encoding.");
        break;
      case KnownName::connection: take_connection_options(value); break;
      // Any other protocol, h2c above all, would carry requests that nobody looks at.
      case KnownName::upgrade: options.websocket = iequals(value, "websocket"); break;
      case KnownName::expect: options.expects_continue = options.is_http_1_1 && iequals(value, "100-continue"); break;
      default: break;
    }
  }

  void take_connection_options(std::string_view value) {
    if (value == "keep-alive") return;
    for (const std::string_view option : beast::http::opt_token_list(value)) {
      if (!iequals(option, "keep-alive") && !iequals(option, "close")) hop_by_hop_names_.emplace_back(option);
    }
    if (hop_by_hop_names_.size() > max_headers) refuse(Kind::head_too_large, "Connection names too many headers.");
  }

  void on_header_impl(ErrorCode& /*ec*/) override {
    auto& head = reader_.head_;
    auto& options = reader_.options_;
    in_trailers_ = true;
    if (const auto length = Base::content_length()) head.content_length = *length;
    if (head.content_length > std::uint64_t{INT64_MAX}) refuse(Kind::malformed, "Content-Length is too large.");
    options.keep_alive = Base::keep_alive();
    options.websocket = options.websocket && options.is_http_1_1 && Base::upgrade();
    for (const auto& name : hop_by_hop_names_) head.headers.remove(name);
    if constexpr (is_request<Head>) check_request(head);
  }

  void check_request(RequestHead& head) {
    if (host_count_ > 1 || (host_count_ == 0 && reader_.options_.is_http_1_1)) {
      refuse(Kind::malformed, "A request needs exactly one Host header.");
    }
    if (iequals(head.method, "CONNECT")) refuse(Kind::unsupported, "CONNECT is not supported.");
    auto& target = head.target;
    if (istarts_with(target, "http://") || istarts_with(target, "https://")) {
      target.erase(0, target.find(':') + std::size("//"));
      head.host = target.substr(0, target.find('/'));
      target = head.host.size() == target.size() ? "/" : target.substr(head.host.size());
    }
    const bool is_whole_server = head.is("OPTIONS") && target == "*";
    if ((!target.starts_with('/') && !is_whole_server) || target.find('#') != std::string::npos) {
      refuse(Kind::malformed, "The request's target is not a path.");
    }
    if (!is_host(head.host)) refuse(Kind::malformed, "The Host is not a host name or an address.");
    head.has_unknown_length = Base::chunked();
    head.websocket = reader_.options_.websocket && head.is("GET") && !head.has_body();
  }

  std::size_t on_body_impl(View piece, ErrorCode& /*ec*/) override {
    body_ = piece;
    return piece.size();
  }
  std::size_t on_chunk_body_impl(std::uint64_t /*remaining*/, View piece, ErrorCode& error) override {
    return on_body_impl(piece, error);
  }
  void on_body_init_impl(const boost::optional<std::uint64_t>& /*length*/, ErrorCode& /*ec*/) override {}
  void on_chunk_header_impl(std::uint64_t /*size*/, View /*extensions*/, ErrorCode& /*ec*/) override {}
  void on_finish_impl(ErrorCode& /*ec*/) override {}

  Reader& reader_;
  std::string_view body_;
  std::vector<std::string> hop_by_hop_names_;
  int host_count_ = 0;
  bool in_trailers_ = false;
};

template <class Head>
Reader<Head>::Reader() = default;
template <class Head>
Reader<Head>::~Reader() = default;

template <class Head>
void Reader<Head>::restart(bool answers_head_request) {
  answers_head_request_ = answers_head_request;
  fault_.reset();
  state_ = State::head;
  scanned_ = 0;
  tried_ = 0;
}

template <class Head>
bool Reader<Head>::read_head(std::string_view& input) {
  if (has_head() || fault_) return has_head();
  // Some clients send an empty line after a body.
  while (is_request<Head> && input.starts_with("\r\n")) {
    input.remove_prefix(2);
    scanned_ = 0;
  }
  const auto text = input.substr(0, max_head_bytes);
  const auto end = text.find(end_of_head, scanned_);
  scanned_ = text.size() - std::min(text.size(), end_of_head.size() - 1);
  if (end != std::string_view::npos) {
    parse_head(text.substr(0, end + end_of_head.size()), true);
    if (has_head()) input.remove_prefix(end + end_of_head.size());
  } else if (text.size() == max_head_bytes) {
    fault_ = {Kind::head_too_large, "The first line and the headers are larger than 64 KiB together."};
  } else if (text.size() > (2 * tried_) + 1) {
    // What is not HTTP is refused without waiting for an end. Trying only at each doubling keeps the cost linear.
    tried_ = text.size();
    parse_head(text, false);
  }
  return has_head();
}

template <class Head>
void Reader<Head>::parse_head(std::string_view text, bool is_whole) {
  if (parser_) {
    head_ = {};
    options_ = {};
  }
  thread_local std::string rest_of_head;
  const auto flaw = is_whole ? split_head(text, head_.headers, rest_of_head) : std::nullopt;
  // Beast can say more of a flaw, and finds one in the start of a head too.
  if (is_whole && !flaw) text = rest_of_head;
  parser_ = std::make_unique<Parser>(*this);
  const auto step = parser_->parse(text);
  if (fault_ || !is_whole) return;
  if (flaw) {
    fault_ = flaw;
  } else if (step.needs_more || step.consumed != text.size()) {
    fault_ = {Kind::malformed, "A header is malformed."};
  } else if (parser_->is_done()) {
    state_ = State::complete;
  } else if (parser_->chunked()) {
    state_ = State::chunked_body;
  } else {
    bytes_left_ = head_.content_length.value_or(0);
    state_ = head_.content_length ? State::counted_body : State::body_until_close;
  }
}

template <class Head>
std::string_view Reader<Head>::read_body(std::string_view& input) {
  if (fault_ || state_ == State::head || state_ == State::complete) return {};
  if (state_ == State::chunked_body) return read_chunk(input);
  if (state_ == State::body_until_close) return std::exchange(input, {});
  const auto piece = input.substr(0, bytes_left_);
  input.remove_prefix(piece.size());
  bytes_left_ -= piece.size();
  if (bytes_left_ == 0) state_ = State::complete;
  return piece;
}

template <class Head>
std::string_view Reader<Head>::read_chunk(std::string_view& input) {
  while (!input.empty() && !is_complete() && !fault_) {
    const auto step = parser_->parse(input);
    input.remove_prefix(step.consumed);
    if (!fault_ && parser_->is_done()) state_ = State::complete;
    if (!step.body.empty()) return step.body;
    if (!step.needs_more) continue;
    if (input.size() > max_chunk_line_bytes) {
      fault_ = {Kind::malformed, "A chunk's first line, or the trailers, are larger than 16 KiB."};
    }
    break;
  }
  return {};
}

template <class Head>
void Reader<Head>::read_end(bool cleanly) {
  if (fault_ || is_complete()) return;
  if (state_ == State::body_until_close && cleanly) {
    state_ = State::complete;
  } else if (has_head()) {
    fault_ = {Kind::truncated, "The connection ended before the body did."};
  } else {
    fault_ = {Kind::truncated, "The connection ended before the headers did."};
  }
}

template <class Head>
void Reader<Head>::begin_tunnel() {
  state_ = State::body_until_close;
}

template class Reader<RequestHead>;
template class Reader<ResponseHead>;

}  // namespace semel::http::http1
