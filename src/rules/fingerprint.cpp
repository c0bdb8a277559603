#include "rules/fingerprint.hpp"

#include <algorithm>
#include <vector>

#include "base/digest.hpp"
#include "base/text.hpp"
#include "rules/canonical_json.hpp"

namespace semel::rules {
namespace {

constexpr char version = 1;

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

}  // namespace

std::string_view media_type(std::string_view content_type) { return trim(cut(content_type, ';')); }

Result<Fingerprint> fingerprint(const RequestContent& request) {
  const auto type = lowered(media_type(request.content_type));
  std::string head;
  head.reserve(256);
  append_delimited(head, request.method);
  append_delimited(head, lowered(request.host));
  append_delimited(head, request.path);
  append_form(head, request.query);
  append_delimited(head, type);
  const auto boundary = append_parameters(head, request.content_type, type.starts_with("multipart/"));
  Pairs credentials;
  for (const auto& [name, value] : request.credentials) credentials.emplace_back(lowered(name), value);
  append_sorted(head, credentials);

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

  head += is_canonical ? 'C' : 'B';
  Fingerprint out{version};
  std::ranges::copy(sha256({head, is_canonical ? std::string_view(canonical) : request.body}), out.begin() + 1);
  return out;
}

}  // namespace semel::rules
