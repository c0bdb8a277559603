#include "base/units.hpp"
#include "rules/keys.hpp"
#include "rules/routes.hpp"
#include "semel/limit.hpp"
#include "support.hpp"

namespace semel::rules {
namespace {

TEST(Parsing, Rates) {
  for (const auto* rate : {"100/min", "100/Minute", " 100 / min ", "100/60s", "100 per minute", "100/1m"}) {
    EXPECT_EQ(*Limit::parse(rate), Limit::sliding(100, 1min)) << rate;
  }
  EXPECT_EQ(*Limit::parse("5,000/day"), Limit::sliding(5'000, 24h));
  for (const auto* rate : {"", "100", "/min", "-1/s", "1.5/s", "1/0s", "1/month", "99999999999999999999/s", "1/999d"}) {
    EXPECT_FALSE(Limit::parse(rate)) << rate;
  }
}

TEST(Parsing, DurationsAndSizes) {
  EXPECT_EQ(*parse_duration("1.5 S"), 1'500ms);
  EXPECT_EQ(*parse_size("10 MiB"), 10 << 20);
  for (const auto* text : {"", "10", "-1s", "nan s", "1e9s", "99999d"}) EXPECT_FALSE(parse_duration(text)) << text;
}

TEST(Parsing, IdempotencyKeys) {
  EXPECT_EQ(parse_idempotency_key(R"("a\"b")"), R"(a"b)");
  EXPECT_EQ(parse_idempotency_key("a b"), "a b");
  for (const auto* key : {"", R"("")", R"("a"b)", R"("a\n")", "a\tb"}) EXPECT_FALSE(parse_idempotency_key(key)) << key;
}

TEST(Routes, TheMostSpecificWins) {
  Router router;
  for (const auto* pattern : {"/{all...}", "/a/{rest...}", "/a/{id}", "POST /a/{id}", "/a/new", "/{x}/b/c"}) {
    router.add(*RoutePattern::parse(pattern));
  }
  EXPECT_EQ(router.match("GET", "/").route, 0);
  EXPECT_EQ(router.match("GET", "/a/b/c").route, 1);
  EXPECT_EQ(router.match("GET", "/a/7").route, 2);
  EXPECT_EQ(router.match("POST", "/a/7").route, 3);
  EXPECT_EQ(router.match("POST", "//A/./%6eew/").route, 4);
  EXPECT_EQ(router.match("GET", "/z/b/c").route, 5);
  EXPECT_TRUE(router.match("GET", "/a%2Fnew").ambiguous);
}

TEST(Routes, MalformedPatternsAreRefused) {
  for (const auto* pattern : {"", "orders", "/{a...}/b", "/a{b}", "/{}", "/a?b"}) {
    EXPECT_FALSE(RoutePattern::parse(pattern)) << pattern;
  }
}

}  // namespace
}  // namespace semel::rules
