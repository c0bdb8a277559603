#include "rules/fingerprint.hpp"

#include "base/digest.hpp"
#include "base/text.hpp"
#include "rules/keys.hpp"
#include "support.hpp"

namespace semel::rules {
namespace {

using Spellings = std::vector<std::string>;

std::string print_of(std::string_view type, std::string_view body, std::string_view query = "") {
  return to_hex(*fingerprint({"POST", "shop.example", "/orders", query, type, body}));
}

/// The spellings in a group are one request, and no two groups are.
void expect_groups(const std::vector<Spellings>& groups, const std::function<std::string(const std::string&)>& print) {
  std::set<std::string> seen;
  for (const auto& group : groups) {
    EXPECT_TRUE(seen.insert(print(group.front())).second) << group.front();
    for (const auto& spelling : group) EXPECT_EQ(print(spelling), print(group.front())) << spelling;
  }
}

TEST(Fingerprint, JsonComparesByValue) {
  expect_groups({{R"({"a":1,"b":[true,null]})", " {\r\n\t\"b\" : [true, null], \"\\u0061\": 1.0 }\n"},
                 {R"({"a":1,"b":[null,true]})"},
                 {R"({"a":1,"a":2})"},
                 {R"({"a":2,"a":1})"},
                 {R"({"a":2})"},
                 {"100", "1e2", "100.00", "0.1E+3", "1000e-1"},
                 {"0", "0.0", "0e9"},
                 {R"("100")"},
                 {"9007199254740992"},
                 {"9007199254740993"},
                 {"0.1"},
                 {"0.10000000000000000000001"},
                 {"-0.1"},
                 {"\"\xf0\x9f\x98\x80/\"", R"("\ud83d\ude00\/")"},
                 {R"(["a","b"])"},
                 {R"(["ab"])"},
                 {"[[]]"},
                 {"[{}]"},
                 {"{oops"},
                 {"{ oops"},
                 {""}},
                [](const std::string& body) { return print_of("application/json", body); });
}

TEST(Fingerprint, FormsAndQueriesKeepOnlyTheOrderOfOneName) {
  const std::vector<Spellings> groups{
      {"a=1&b=x+y&a=2", "b=x%20y&a=1&%61=2"}, {"a=2&b=x+y&a=1"}, {"a=1%26b"}, {"a=1&b"}};
  expect_groups(groups, [](const std::string& form) { return print_of("application/x-www-form-urlencoded", form); });
  expect_groups(groups, [](const std::string& query) { return print_of("", "", query); });
}

TEST(Fingerprint, TheMediaTypeCountsAndItsSpellingDoesNot) {
  expect_groups(
      {{"application/json", "Application/JSON; charset=UTF-8"}, {"text/plain"}, {"text/plain;charset=latin1"}},
      [](const std::string& type) { return print_of(type, "1"); });
}

TEST(Fingerprint, AMultipartBoundaryDoesNotCount) {
  const auto upload = [](std::string_view boundary, std::string_view file) {
    return print_of(concat("multipart/form-data; boundary=", boundary),
                    concat("--", boundary, "\r\nA: b\r\n\r\n", file, "\r\n--", boundary, "--\r\n"));
  };
  EXPECT_EQ(upload("one", "x"), upload("another", "x"));
  EXPECT_NE(upload("one", "x"), upload("one", "y"));
}

RC_GTEST_PROP(Fingerprint, NumbersAreEqualExactlyWhenTheirValuesAre, ()) {
  const auto number = pick(1, 1'000'000);
  const auto zeros = pick(0, 30);
  const auto spelled = [&](std::int64_t digits) {
    return print_of("application/json", concat(digits, std::string(zeros, '0'), ".0e-", zeros));
  };
  RC_ASSERT(spelled(number) == print_of("application/json", concat(number)));
  RC_ASSERT(spelled(number) != spelled(number * 10));
}

Fingerprint with_headers(std::vector<Header> headers, std::string_view body = "", std::string_view path = "/") {
  return *fingerprint({"POST", "shop.example", path, "", "", body, headers});
}

TEST(Fingerprint, OnlyTheOrderOfOneHeadersValuesCounts) {
  const auto print = with_headers({{"a", "1"}, {"b", "x"}, {"a", "2"}});
  EXPECT_EQ(print, with_headers({{"b", "x"}, {"a", "1"}, {"a", "2"}}));
  EXPECT_NE(print, with_headers({{"a", "2"}, {"b", "x"}, {"a", "1"}}));
  EXPECT_NE(print, with_headers({{"a", "12"}, {"b", "x"}}));
  EXPECT_NE(with_headers({{"a", ""}}), with_headers({}));
}

TEST(Fingerprint, DifferencesAreNamed) {
  const auto first = with_headers({{"same", "1"}, {"changed", "secret"}, {"gone", "1"}});
  auto found = differences(first, with_headers({{"same", "1"}, {"changed", "2"}, {"new", "1"}}));
  std::ranges::sort(found.headers);
  EXPECT_EQ(found.headers, (Spellings{"changed", "gone", "new"}));
  EXPECT_FALSE(found.target || found.content);
  EXPECT_TRUE(differences(with_headers({}), with_headers({}, "other")).content);
  EXPECT_TRUE(differences(with_headers({}), with_headers({}, "", "/other")).target);
  EXPECT_EQ(first.find("secret"), std::string::npos);
}

TEST(Fingerprint, ManyHeadersTakeBoundedSpaceAndAllCount) {
  Spellings names;
  for (int i = 0; i < 500; ++i) names.push_back(concat("x-", std::string(40, 'n'), i));
  std::vector<Header> headers;
  for (const auto& name : names) headers.emplace_back(name, "1");
  const auto first = with_headers(headers);
  EXPECT_LT(first.size(), 5'300U);
  for (auto& header : headers) {
    header.second = "2";
    EXPECT_EQ(differences(first, with_headers(headers)).headers.size(), 1U) << header.first;
    header.second = "1";
  }
}

// Ledgers hold these. A change would make every stored key look new, or mismatched.
TEST(Fingerprint, StoredValuesNeverChange) {
  EXPECT_EQ(to_hex(with_headers({{"x-user-id", "ann"}}, "tea")),
            "02dbb70826fc01e81fda8ac3de5b647b452075444168a0df17efffac33ac5fd77409782d757365722d6964ea6118ab3adf28d87ccf"
            "ef00a52bd7eb");
  const auto print_of = [](std::string_view type, std::string_view body, std::string_view query = "") {
    return to_hex(*fingerprint_version_1({"POST", "shop.example", "/orders", query, type, body}));
  };
  EXPECT_EQ(print_of("application/json", R"({"b":[1.50,"x",null],"a":true})", "q=1"),
            "01e92b63ab8ab855f4803aa24e7365a79ad942e94a2d75a31429133cca548b6322");
  EXPECT_EQ(print_of("application/x-www-form-urlencoded", "b=1&a=2"),
            "0146c33615ccb9fc996c5553fa14053f3f2b73a3f5adc89fe0d8bee7c6ed8dabcf");
  EXPECT_EQ(print_of("multipart/mixed; boundary=x", "--x\r\n\r\na\r\n--x--"),
            "014fe5575423ca82d4d2b5b8304a2c2efa9f93f49ac3e70de5eccf7690bb61d88e");
  EXPECT_EQ(print_of("image/png", "bytes"), "0172f32190baf792d27a6dbd99df78bfe211edcfc732f9a597ac463b85e90ebf04");
  EXPECT_EQ(to_hex(bytes_of(gateway_key_digest({"t", "p", "u", "k"}))), "fad5ba0418bb24de1e0650945ccd093a");
}

}  // namespace
}  // namespace semel::rules
