#include "http/reader.hpp"

#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/rfc7230.hpp>

namespace semel::http {

namespace beast = boost::beast;

class Reader::Parser {
 public:
  struct Step {
    std::size_t consumed = 0;
    std::string_view body;
    bool needs_more = false;
    bool done = false;
    std::optional<Fault> fault;
  };

  virtual ~Parser() = default;
  virtual Step put(std::string_view input) = 0;
  /// Whether the end of the input ends the message.
  virtual bool put_end() = 0;
};

namespace {

using Kind = Fault::Kind;
using ErrorCode = boost::system::error_code;
using Name = beast::http::field;

constexpr std::size_t max_chunk_line_bytes = 16'384;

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

template <bool is_request>
class BeastParser final : public Reader::Parser, beast::http::basic_parser<is_request> {
  using Base = beast::http::basic_parser<is_request>;
  using View = beast::string_view;

 public:
  BeastParser(Head& head, bool skip_body) : head_(head) {
    Base::header_limit(max_head_bytes);
    Base::body_limit(boost::none);
    Base::skip(skip_body);
  }

  Step put(std::string_view input) override {
    ErrorCode error;
    Step step;
    body_ = {};
    step.consumed = Base::put(boost::asio::buffer(input), error);
    step.body = body_;
    step.needs_more = error == beast::http::error::need_more;
    if (error && !step.needs_more) refuse(Kind::malformed, describe(error));
    step.fault = fault_;
    step.done = !fault_ && Base::is_done();
    return step;
  }

  bool put_end() override { return Base::need_eof(); }

 private:
  void refuse(Kind kind, std::string_view detail) {
    if (!fault_) fault_ = {kind, detail};
  }

  void on_request_impl(beast::http::verb /*verb*/, View method, View target, int version, ErrorCode& /*ec*/) override {
    head_.method = method;
    head_.target = target;
    head_.http_1_1 = version == 11;
  }

  void on_response_impl(int status, View reason, int version, ErrorCode& /*ec*/) override {
    head_.status = status;
    head_.reason = reason;
    head_.http_1_1 = version == 11;
    if (status < 100 || status > 599) refuse(Kind::malformed, "The status is not from 100 to 599.");
  }

  void on_field_impl(Name known, View name, View value, ErrorCode& error) override {
    if (in_trailers_) return;
    // Beast joins a folded value in a buffer of its own.
    const std::less<> before;
    if (before(value.data(), head_.text.data()) || before(&head_.text.back(), value.data())) {
      refuse(Kind::malformed, "A header is folded over several lines.");
    } else if (++field_count_ > max_head_fields) {
      refuse(Kind::head_too_large, "There are more than 256 headers.");
    } else {
      take_field(known, name, value);
    }
    if (fault_) error = beast::http::error::bad_field;
  }

  void take_field(Name known, std::string_view name, std::string_view value) {
    switch (known) {
      case Name::host:
        head_.host = value;
        ++host_count_;
        break;
      case Name::transfer_encoding:
        if (!iequals(value, "chunked")) refuse(Kind::unsupported, "The only Transfer-Encoding understood is chunked.");
        if (!head_.http_1_1) refuse(Kind::malformed, "HTTP/1.0 has no Transfer-Encoding.");
        break;
      case Name::connection:
        for (const std::string_view option : beast::http::opt_token_list(value)) {
          if (!iequals(option, "keep-alive") && !iequals(option, "close")) hop_names_.push_back(option);
        }
        if (hop_names_.size() > max_head_fields) refuse(Kind::head_too_large, "Connection names too many headers.");
        break;
      // Any other protocol, h2c above all, would carry requests that nobody looks at.
      case Name::upgrade: offers_websocket_ = iequals(value, "websocket"); break;
      case Name::expect: head_.expects_continue = head_.http_1_1 && iequals(value, "100-continue"); break;
      case Name::content_length:
      case Name::keep_alive:
      case Name::proxy_connection:
      case Name::proxy_authenticate:
      case Name::proxy_authorization:
      case Name::te:
      case Name::trailer: break;
      default: head_.fields.push_back({name, value});
    }
  }

  void on_header_impl(ErrorCode& /*ec*/) override {
    in_trailers_ = true;
    if (const auto length = Base::content_length()) head_.content_length = *length;
    if (head_.content_length > std::uint64_t{INT64_MAX}) refuse(Kind::malformed, "Content-Length is too large.");
    head_.chunked = Base::chunked();
    head_.keep_alive = Base::keep_alive();
    head_.websocket = offers_websocket_ && head_.http_1_1 && Base::upgrade();
    for (const auto name : hop_names_)
      std::erase_if(head_.fields, [&](const Field& f) { return iequals(f.name, name); });
    if (is_request) check_request();
  }

  void check_request() {
    if (host_count_ > 1 || (host_count_ == 0 && head_.http_1_1)) {
      refuse(Kind::malformed, "A request needs exactly one Host header.");
    }
    if (iequals(head_.method, "CONNECT")) refuse(Kind::unsupported, "CONNECT is not supported.");
    auto& target = head_.target;
    if (istarts_with(target, "http://") || istarts_with(target, "https://")) {
      target.remove_prefix(target.find(':') + 3);
      head_.host = target.substr(0, target.find('/'));
      target = head_.host.size() == target.size() ? "/" : target.substr(head_.host.size());
    }
    const bool whole_server = target == "*" && head_.method == "OPTIONS";
    if ((!target.starts_with('/') && !whole_server) || target.find('#') != std::string_view::npos) {
      refuse(Kind::malformed, "The request's target is not a path.");
    }
    if (!is_host(head_.host)) refuse(Kind::malformed, "The Host is not a host name or an address.");
    head_.websocket = head_.websocket && head_.method == "GET" && !head_.has_request_body();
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

  Head& head_;
  std::string_view body_;
  std::optional<Fault> fault_;
  std::vector<std::string_view> hop_names_;
  std::size_t field_count_ = 0;
  int host_count_ = 0;
  bool offers_websocket_ = false;
  bool in_trailers_ = false;
};

}  // namespace

Reader::Reader() = default;
Reader::~Reader() = default;

void Reader::start(Expect expect) {
  expect_ = expect;
  fault_.reset();
  scanned_ = tried_ = 0;
  has_head_ = done_ = false;
}

bool Reader::read_head(Stream& stream) {
  if (has_head_ || fault_) return has_head_;
  // Some clients send an empty line after a body.
  while (expect_ == Expect::request && stream.input().starts_with("\r\n")) {
    stream.consume(2);
    scanned_ = 0;
  }
  const auto input = stream.input().substr(0, max_head_bytes);
  const auto end = input.find("\r\n\r\n", scanned_);
  scanned_ = std::max<std::size_t>(input.size(), 3) - 3;
  if (end != std::string_view::npos) {
    parse_head(stream, input.substr(0, end + 4), true);
  } else if (input.size() == max_head_bytes) {
    fault_ = {Kind::head_too_large, "The first line and the headers are larger than 64 KiB together."};
  } else if (input.size() > 2 * tried_ + 1) {
    // What is not HTTP is refused without waiting for an end. Trying only at each doubling keeps the cost linear.
    tried_ = input.size();
    parse_head(stream, input, false);
  }
  if (!has_head_ && !fault_ && stream.ended()) fault_ = {Kind::cut, "The connection ended before the headers did."};
  if (!has_head_ && !input.empty()) stream.need_more();
  return has_head_;
}

void Reader::parse_head(Stream& stream, std::string_view text, bool complete) {
  std::destroy_at(&head_);
  std::construct_at(&head_);
  head_.text = text;
  head_.fields.reserve(16);
  if (expect_ == Expect::request) {
    parser_ = std::make_unique<BeastParser<true>>(head_, false);
  } else {
    parser_ = std::make_unique<BeastParser<false>>(head_, expect_ == Expect::reply_to_head);
  }
  const auto step = parser_->put(head_.text);
  fault_ = step.fault;
  if (fault_ || !complete) return;
  if (step.needs_more || step.consumed != text.size()) {
    fault_ = {Kind::malformed, "A header is malformed."};
    return;
  }
  stream.consume(text.size());
  has_head_ = true;
  done_ = step.done;
}

std::string_view Reader::read_body(Stream& stream) {
  while (!done_ && !fault_) {
    const auto input = stream.input();
    const auto step = input.empty() ? Parser::Step{.needs_more = true} : parser_->put(input);
    stream.consume(step.consumed);
    done_ = step.done;
    fault_ = step.fault;
    if (!step.body.empty()) return step.body;
    if (!step.needs_more) continue;
    if (!stream.input().empty()) stream.need_more();
    if (stream.input().size() > max_chunk_line_bytes) {
      fault_ = {Kind::malformed, "A chunk's first line, or the trailers, are larger than 16 KiB."};
    } else if (stream.ended()) {
      done_ = !stream.cut() && parser_->put_end();
      if (!done_) fault_ = {Kind::cut, "The connection ended before the body did."};
    }
    break;
  }
  return {};
}

}  // namespace semel::http
