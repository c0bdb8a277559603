#include "rules/fingerprint.hpp"

#include <algorithm>
#include <map>
#include <vector>

#include "base/digest.hpp"
#include "base/text.hpp"
#include "rules/canonical_json.hpp"

namespace semel::rules {
namespace {

constexpr std::size_t part_bytes = 16;
constexpr std::size_t max_named_headers = 64;
constexpr std::size_t max_name_bytes = 64;

/// Past this many fields a form is hashed as bytes: sorting needs far more memory than the fields take.
constexpr std::ptrdiff_t max_sorted_fields = 100'000;

using Pairs = std::vector<std::pair<std::string, std::string>>;

/// The values of one name keep their order, since they are a list.
void append_sorted(std::string& out, Pairs& pairs) {
  std::ranges::stable_sort(pairs, {}, &Pairs::value_type::first);
  append(out, pairs.size(), "*");
  for (const auto& [name, value] : pairs) {
    append_delimited(out, name);
    append_delimited(out, value);
  }
}

void append_form(std::string& out, std::string_view form) {
  Pairs fields;
  while (!form.empty()) {
    const auto field = cut(form, '&');
    if (field.empty()) continue;
    const auto equals = std::min(field.find('='), field.size());
    // The `=` stays with the value, because some frameworks tell `a` from `a=`.
    fields.emplace_back(form_decoded(field.substr(0, equals)), form_decoded(field.substr(equals)));
  }
  append_sorted(out, fields);
}

/// Appends the parameters that say something about the content, and returns the multipart boundary.
std::string_view append_parameters(std::string& out, std::string_view content_type, bool multipart) {
  std::string_view boundary;
  Pairs parameters;
  cut(content_type, ';');
  while (!content_type.empty()) {
    auto value = cut(content_type, ';');
    const auto name = lowered(trim(cut(value, '=')));
    value = trim(value);
    if (value.size() >= 2 && value.starts_with('"') && value.ends_with('"')) value = value.substr(1, value.size() - 2);
    if (multipart && name == "boundary") {
      boundary = value;
    } else if (name == "charset") {
      if (!iequals(value, "utf-8")) parameters.emplace_back(name, lowered(value));
    } else if (!name.empty()) {
      parameters.emplace_back(name, value);
    }
  }
  append_sorted(out, parameters);
  return boundary;
}

/// What lies between the boundaries. False if the body does not hold the boundary.
bool append_parts(std::string& out, std::string_view body, std::string_view boundary) {
  const auto delimiter = concat("\r\n--", boundary);
  const auto opening = std::string_view(delimiter).substr(2);
  if (boundary.empty() || !body.starts_with(opening)) return false;
  body.remove_prefix(opening.size());
  // memmem takes linear time whatever the boundary is.
  while (const void* found = memmem(body.data(), body.size(), delimiter.data(), delimiter.size())) {
    const std::string_view part(body.begin(), static_cast<const char*>(found));
    append_delimited(out, part);
    body.remove_prefix(part.size() + delimiter.size());
  }
  append_delimited(out, body);
  return true;
}

void append_target(std::string& out, const RequestContent& request) {
  append_delimited(out, request.method);
  append_delimited(out, lowered(request.host));
  append_delimited(out, request.path);
  append_form(out, request.query);
}

/// The digest of `before`, the content's type, `between` and the content in its one spelling.
Result<Sha256> digest_content(std::string before, std::string_view between, const RequestContent& request) {
  const auto type = lowered(media_type(request.content_type));
  append_delimited(before, type);
  const auto boundary = append_parameters(before, request.content_type, type.starts_with("multipart/"));

  std::string canonical;
  bool is_canonical = false;
  if (type == "application/json" || type.ends_with("+json")) {
    canonical.reserve(request.body.size() + 32);
    const auto form = canonical_json(request.body, canonical);
    if (form == JsonForm::too_deep) {
      return Error{concat("The JSON body is nested more than ", max_json_depth, " levels deep.")};
    }
    is_canonical = form == JsonForm::valid;
  } else if (type == "application/x-www-form-urlencoded") {
    is_canonical = std::ranges::count(request.body, '&') < max_sorted_fields;
    if (is_canonical) append_form(canonical, request.body);
  } else {
    is_canonical = append_parts(canonical, request.body, boundary);
  }
  append(before, between, is_canonical ? "C" : "B");
  return sha256({before, is_canonical ? std::string_view(canonical) : request.body});
}

void append_digest(Fingerprint& out, const Sha256& digest) { out.append(digest.data(), part_bytes); }

/// The whole digest of the content is not stored, so as a salt it keeps a password from being guessed from the ledger.
void append_headers(Fingerprint& out, std::span<const Header> given, const Sha256& salt) {
  std::vector<Header> headers(given.begin(), given.end());
  std::ranges::stable_sort(headers, {}, &Header::first);
  const auto append_part = [&](std::string_view name, std::string_view values) {
    out += static_cast<char>(name.size());
    out += name;
    append_digest(out, sha256({bytes_of(salt), values}));
  };
  std::string values;
  std::string unnamed;
  std::size_t named = 0;
  for (auto header = headers.begin(); header != headers.end();) {
    const auto name = header->first;
    values.clear();
    append_delimited(values, name);
    for (; header != headers.end() && header->first == name; ++header) append_delimited(values, header->second);
    if (name.size() <= max_name_bytes && named < max_named_headers) {
      append_part(name, values);
      ++named;
    } else {
      append_delimited(unnamed, values);
    }
  }
  if (!unnamed.empty()) append_part(unnamed_headers, unnamed);
}

std::string_view take_front(std::string_view& rest, std::size_t size) {
  const auto front = rest.substr(0, size);
  rest.remove_prefix(front.size());
  return front;
}

}  // namespace

std::string_view media_type(std::string_view content_type) { return trim(cut(content_type, ';')); }

Result<Fingerprint> fingerprint(const RequestContent& request) {
  const auto content = digest_content({}, {}, request);
  if (!content) return content.error();
  std::string target;
  target.reserve(256);
  append_target(target, request);

  Fingerprint out;
  out.reserve(1 + (2 * part_bytes) + (request.headers.size() * 2 * part_bytes));
  out += '\2';
  append_digest(out, sha256({target}));
  append_digest(out, *content);
  append_headers(out, request.headers, *content);
  return out;
}

Result<Fingerprint> fingerprint_version_1(const RequestContent& request) {
  std::string target;
  append_target(target, request);
  Pairs pairs;
  for (const auto& [name, value] : request.headers) pairs.emplace_back(lowered(name), value);
  std::string credentials;
  append_sorted(credentials, pairs);
  const auto digest = digest_content(std::move(target), credentials, request);
  if (!digest) return digest.error();
  return concat("\1", bytes_of(*digest));
}

bool is_version_1(const Fingerprint& print) { return print.starts_with('\1'); }

Differences differences(const Fingerprint& first, const Fingerprint& second) {
  std::array<std::string_view, 2> sides{first, second};
  Differences found;
  found.target = take_front(sides[0], 1 + part_bytes) != take_front(sides[1], 1 + part_bytes);
  found.content = take_front(sides[0], part_bytes) != take_front(sides[1], part_bytes);
  if (found.content) return found;

  std::map<std::string_view, std::array<std::string_view, 2>> digests;
  for (std::size_t side = 0; side < sides.size(); ++side) {
    for (auto rest = sides[side]; !rest.empty();) {
      const auto size = static_cast<unsigned char>(take_front(rest, 1).front());
      const auto name = take_front(rest, size);
      digests[name][side] = take_front(rest, part_bytes);
    }
  }
  for (const auto& [name, both] : digests) {
    if (both[0] != both[1]) found.headers.emplace_back(name);
  }
  return found;
}

}  // namespace semel::rules
