// sweep_library ROUNDS PATTERN [LEDGER ROWS FULLER_LEDGER ROWS]: times the library's calls on two inputs each, and
// prints a line of JSON for each pair whose name matches. The ledgers are filled by rows.mjs; with none, it times the
// rest.

#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <future>
#include <iomanip>
#include <iostream>
#include <latch>
#include <regex>
#include <semel/batcher.hpp>
#include <semel/budget.hpp>
#include <semel/postgres.hpp>
#include <semel/sqlite.hpp>

namespace {

using namespace semel;
using namespace std::chrono_literals;
using Size = std::int64_t;
using Stopwatch = std::chrono::steady_clock;

/// Takes its thread's number and a count of that thread's calls, and says whether it got what it should.
using Call = std::function<bool(Size thread, Size count)>;

/// What differs between the usual case and the other.
struct Axis {
  std::string what;
  Size usual = 0;
  Size other = 0;
  /// Set where the job grows with the size.
  std::string unit{};
};

Axis threads() { return {"threads", 1, 2}; }
Axis bytes(Size usual, Size other) { return {"bytes", usual, other, "byte"}; }

/// A run is so short that the scheduler may otherwise leave both threads on one core.
void stay_on_core(Size core) {
  cpu_set_t cores{};
  CPU_SET(core, &cores);
  if (sched_setaffinity(0, sizeof cores, &cores) != 0) throw std::runtime_error("it needs the cores 0 and 1");
}

/// The seconds on the wall for each call.
double time_calls(const Call& call, Size thread_count) {
  const auto started = Stopwatch::now();
  const auto run = [&](Size thread) {
    if (thread_count > 1) stay_on_core(thread);
    Size count = 0;
    // The clock is read ever more rarely, as it costs as much as the quickest calls.
    while (count == 0 || Stopwatch::now() - started < 40ms) {
      for (const Size end = count + 1 + (count / 16); count < end; ++count) {
        if (!call(thread, count)) throw std::runtime_error("a call had another outcome than it should");
      }
    }
    return count;
  };
  std::vector<std::future<Size>> counts(thread_count);
  for (Size thread = 0; thread < thread_count; ++thread) counts[thread] = std::async(std::launch::async, run, thread);
  Size calls = 0;
  for (auto& count : counts) calls += count.get();
  return std::chrono::duration<double>(Stopwatch::now() - started).count() / static_cast<double>(calls);
}

struct Sweep {
  int rounds = 1;
  std::regex only;
  std::string prefix{};

  /// `make` prepares the call for one size, and is not timed.
  void operator()(const std::string& subject, const Axis& axis, const std::function<Call(Size)>& make) const try {
    const auto name =
        prefix + subject + ", " + std::to_string(axis.usual) + " to " + std::to_string(axis.other) + " " + axis.what;
    if (!std::regex_search(name, only)) return;
    const std::array sizes{axis.usual, axis.other};
    const std::array calls{make(axis.usual), make(axis.other)};
    std::cout << R"({"name":)" << std::quoted(name) << R"(,"unit":)" << std::quoted(axis.unit) << R"(,"growth":)"
              << (axis.unit.empty() ? 1 : axis.other / axis.usual) << R"(,"rounds":[)";
    const auto started = Stopwatch::now();
    for (int round = 0; round < rounds && Stopwatch::now() - started < 1s; ++round) {
      const auto time = [&](int side) {
        return time_calls(calls.at(side), axis.what == "threads" ? sizes.at(side) : 1);
      };
      std::cout << (round == 0 ? "[" : ",[") << time(0) << ',' << time(1) << ']';
    }
    std::cout << "]}\n";
  } catch (const std::exception& failure) {
    throw std::runtime_error(prefix + subject + ", by " + axis.what + ": " + failure.what());
  }
};

template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return std::move(*result);
}

/// About that many bytes.
std::string repeated(std::string_view piece, Size size) {
  std::string text;
  while (std::ssize(text) < size) text += piece;
  return text;
}

std::string json_of(Size size) { return "[" + repeated(R"({"sku":"sku-0001","price":19.90},)", size - 3) + "0]"; }

Call admitting(const Limit& limit, Size key_count, Size key_size) {
  const auto limiter = std::make_shared<Limiter>(limit);
  std::vector<std::string> keys;
  for (Size n = 0; n < key_count; ++n) {
    keys.push_back(std::string(key_size - 8, 'k') + std::to_string(10'000'000 + n));
    (void)limiter->acquire(keys.back());
  }
  return [=, keys = std::move(keys)](Size thread, Size count) {
    const auto& key = keys[(count + (thread * key_count / 2)) % key_count];
    const auto decision = limiter->acquire(key);
    if (limit.algorithm == Algorithm::concurrent) limiter->release(key, decision.lease);
    return static_cast<bool>(decision);
  };
}

void sweep_algorithms(const Sweep& sweep) {
  constexpr Size plenty = 1'000'000'000;
  for (const auto& each : {std::pair{"sliding", Limit::sliding(plenty, 1min)},
                           {"fixed", Limit::fixed(plenty, 1h)},
                           {"gcra", Limit::gcra(1, 1s, plenty)},
                           {"concurrent", Limit::concurrent(plenty)}}) {
    const auto name = std::string("Limiter, ") + each.first;
    const auto& limit = each.second;
    sweep(name, {"bytes of key", 8, 1'024, "byte"}, [&](Size size) { return admitting(limit, 1'000, size); });
    sweep(name, {"keys", 100'000, 1'000'000}, [&](Size keys) { return admitting(limit, keys, 8); });
    sweep(name + ", spread keys", threads(), [&](Size) { return admitting(limit, 10'000, 8); });
    sweep(name + ", one key", threads(), [&](Size) { return admitting(limit, 1, 8); });
  }
}

void sweep_full_counters(const Sweep& sweep) {
  const Axis quotas{"of quota", 100, 100'000};
  // One admission a millisecond keeps the log full.
  const auto full_log = [](Size quota) {
    auto limiter = std::make_shared<Limiter>(Limit::sliding(quota, quota * 1ms));
    for (Size n = 1; n <= quota; ++n) (void)limiter->acquire("key", Time(n * 1ms));
    return limiter;
  };
  sweep("Limiter, sliding, admitting", quotas, [&](Size quota) -> Call {
    return [limiter = full_log(quota), now = Time(quota * 1ms)](Size, Size) mutable {
      return static_cast<bool>(limiter->acquire("key", now += 1ms));
    };
  });
  for (const bool large : {false, true}) {
    sweep(large ? "Limiter, sliding, refusing half the quota" : "Limiter, sliding, refusing", quotas,
          [&](Size quota) -> Call {
            return [=, limiter = full_log(quota)](Size, Size) {
              return limiter->acquire("key", Time(quota * 1ms), large ? quota / 2 : 1).verdict == Verdict::refused;
            };
          });
  }
  sweep("Limiter, concurrent, freeing any slot", quotas, [](Size quota) -> Call {
    const auto limiter = std::make_shared<Limiter>(Limit::concurrent(quota));
    std::vector<Lease> leases(quota);
    for (auto& lease : leases) lease = limiter->acquire("key").lease;
    return [=](Size, Size count) mutable {
      auto& lease = leases[count * 7'919 % quota];
      limiter->release("key", lease);
      const auto decision = limiter->acquire("key");
      lease = decision.lease;
      return static_cast<bool>(decision);
    };
  });
  sweep("Admission", {"waiters", 100, Admission::max_waiters_for_key, "waiter"}, [&](Size waiters) -> Call {
    const auto limiter = std::make_shared<Limiter>(Limit::gcra(1, 1min));
    (void)limiter->acquire("key");
    return [=](Size, Size) {
      std::deque<Admission> line(waiters);
      return std::ranges::all_of(line, [&](Admission& admission) {
        admission.add({*limiter, "key", 1, 24h * 30});
        return admission.poll() == Admission::Status::waiting;
      });
    };
  });
}

void sweep_budgets(const Sweep& sweep) {
  const auto reserving = [](Size rates) -> Call {
    std::vector limits{Limit::gcra(6'000'000'000, 1min), Limit::gcra(36'000'000'000, 1h)};
    limits.resize(rates / 2);
    return [budget = std::make_shared<Budget>(BudgetLimits{.requests = limits, .tokens = limits})](Size, Size) {
      Admission admission;
      Reservation reservation(*budget, {.characters = 40, .max_output = 10}, admission);
      if (admission.poll() != Admission::Status::admitted) return false;
      reservation.begin();
      reservation.observe(200, [](std::string_view) { return std::string_view(); });
      reservation.settle({.input = 10, .output = 5});
      return true;
    };
  };
  sweep("Budget", threads(), [&](Size) { return reserving(2); });
  sweep("Budget", {"rates", 2, 4, "rate"}, reserving);
}

void sweep_llm(const Sweep& sweep) {
  for (const auto& each : {std::pair{"one message", "Some words. "},
                           {"escapes", R"(\u00e9\n\")"},
                           {"many messages", R"(Hello"},{"role":"user","content":")"}}) {
    sweep(std::string("LlmCall::read, ") + each.first, bytes(1'000, 1'000'000), [&](Size size) -> Call {
      const auto body =
          R"({"messages":[{"role":"user","content":")" + repeated(each.second, size) + R"("}],"model":"m"})";
      return [=](Size, Size) {
        const auto call = LlmCall::read(body);
        return call.model == "m" && call.characters > 0;
      };
    });
  }

  struct Reply {
    std::string name;
    UsageReader::Form form;
    std::string start, piece, end;
  };
  using enum UsageReader::Form;
  const std::string usage = R"("usage":{"prompt_tokens":3,"completion_tokens":7}})";
  const std::string open = R"(data: {"choices":[{"delta":{"content":")";
  const std::string close = "\"}}],\"usage\":null}\n\n";
  const auto event = open + "word" + close;
  const auto last = R"(data: {"choices":[],)" + usage + "\n\ndata: [DONE]\n\n";
  for (const auto& reply : {Reply{"JSON", json, R"({"choices":[{"text":")", "Some words. ", "\"}]," + usage},
                            {"events", events, "", event, last},
                            {"events without usage", events_without_usage, "", event, last},
                            {"one long event", events_without_usage, open, "Some words. ", close + last}}) {
    sweep("UsageReader, " + reply.name, bytes(1'000, 1'000'000), [&](Size size) -> Call {
      return [&, text = reply.start + repeated(reply.piece, size) + reply.end](Size, Size) {
        UsageReader reader(reply.form);
        for (std::size_t at = 0; at < text.size(); at += 4'096) reader.read(std::string_view(text).substr(at, 4'096));
        reader.read("");
        return reader.usage().total() == 10;
      };
    });
  }
}

Ledger open_ledger(const std::string& url) {
  return must(url.starts_with("sqlite:") ? sqlite::open(url.substr(url.find(':') + 1)) : postgres::open(url));
}

/// A filled ledger, with a connection for each thread.
struct Place {
  Place(const std::string& url, Size row_count)
      : rows(row_count), ledgers{open_ledger(url), open_ledger(url)}, batcher(open_ledger(url)) {}

  /// The name of some row that is there.
  std::string any() { return std::to_string(1'000'001 + (++draws * 7'919 % rows)); }
  /// A new name, which sorts among those.
  std::string fresh() { return any() + "-" + std::to_string(++names); }

  Size rows;
  std::array<Ledger, 2> ledgers;
  Batcher batcher;
  std::atomic<Size> draws = 0;
  std::atomic<Size> names = 0;
};

Once::Outcome once(Ledger& ledger, const std::string& key, const std::string& request, const std::string& receipt) {
  const auto work = [&]() -> Result<std::optional<Content>> { return std::optional(Content::json(receipt)); };
  return must(ledger.once({"p", key}, Content::json(request), work, {.wait = 2s})).outcome;
}

bool hold_and_confirm(auto& stock, const std::string& id, const std::vector<StockLine>& lines) {
  return must(stock.stock_hold(id, lines, 1h)) == Hold::held && must(stock.stock_confirm(id)) == Hold::confirmed;
}

/// Calls on one row, whose name is both an item's and a revision's.
struct LedgerCall {
  std::string name;
  bool (*call)(Place& place, Ledger& ledger, const std::string& row);
};

std::vector<LedgerCall> ledger_calls() {
  return {
      {"once", [](auto& p, auto& l, auto&) { return once(l, p.fresh(), "{}", "{}") == Once::Outcome::fresh; }},
      {"inbox_accept", [](auto& p, auto& l, auto&) { return must(l.inbox_accept("payments", p.fresh())); }},
      {"outbox_put", [](auto&, auto& l, auto& row) { return !must(l.outbox_put({"billing", "{}", row})).empty(); }},
      {"revision_publish", [](auto&, auto& l, auto& row) { return must(l.revision_publish(row, "{}")) > 1; }},
      {"revision_current", [](auto&, auto& l, auto& row) { return must(l.revision_current(row)) > 0; }},
      {"revision_read", [](auto&, auto& l, auto& row) { return must(l.revision_read(row, 1)).has_value(); }},
      {"stock_available", [](auto&, auto& l, auto& row) { return must(l.stock_available(row)) > 0; }},
      {"stock_add", [](auto&, auto& l, auto& row) { return must(l.stock_add(row, 1)) > 0; }},
      {"stock_take", [](auto&, auto& l, auto& row) { return must(l.stock_take(row, 1)); }},
      {"stock_hold, stock_confirm",
       [](auto& p, auto& l, auto& row) { return hold_and_confirm(l, p.fresh(), {{row, 1}}); }},
      {"Batcher, stock_take", [](auto& p, auto&, auto& row) { return must(p.batcher.stock_take(row, 1)); }},
  };
}

void sweep_rows(const Sweep& sweep, Place& usual, Place& fuller) {
  const auto calls = ledger_calls();
  for (const auto& each : calls) {
    const auto on = [&](Place& place) -> Call {
      return [&](Size thread, Size) { return each.call(place, place.ledgers.at(thread), place.any()); };
    };
    sweep(each.name, {"rows", usual.rows, fuller.rows},
          [&](Size rows) { return on(rows == usual.rows ? usual : fuller); });
    sweep(each.name, threads(), [&](Size) { return on(usual); });
    if (!each.name.starts_with("stock_")) continue;
    for (const std::string state : {"live", "expired"}) {
      // A hold stops counting the expired ones, which would leave none for the later rounds.
      if (state == "expired" && each.name.starts_with("stock_hold")) continue;
      sweep(each.name, {state + " holds", 10, 100'000}, [&](Size holds) -> Call {
        return
            [&, item = state + std::to_string(holds)](Size, Size) { return each.call(usual, usual.ledgers[0], item); };
      });
    }
  }
  must(usual.ledgers[0].reap(1'000'000));
  sweep("reap, with nothing to do", {"rows", usual.rows, fuller.rows}, [&](Size rows) -> Call {
    return [&place = rows == usual.rows ? usual : fuller](Size, Size) { return must(place.ledgers[0].reap()) == 0; };
  });
}

void sweep_sizes(const Sweep& sweep, Place& place) {
  auto& ledger = place.ledgers[0];
  using Sized = std::function<bool(const std::string& name, const std::string& json)>;
  const std::vector<std::pair<std::string, Sized>> calls{
      {"once, its request",
       [&](auto&, auto& json) { return once(ledger, place.fresh(), json, "{}") == Once::Outcome::fresh; }},
      {"once, its receipt",
       [&](auto&, auto& json) { return once(ledger, place.fresh(), "{}", json) == Once::Outcome::fresh; }},
      {"once, a replay", [&](auto& name, auto&) { return once(ledger, name, "{}", "{}") == Once::Outcome::replay; }},
      {"outbox_put", [&](auto&, auto& json) { return !must(ledger.outbox_put({"billing", json})).empty(); }},
      {"revision_publish", [&](auto& name, auto& json) { return must(ledger.revision_publish(name, json)) > 1; }},
      {"revision_read", [&](auto& name, auto&) { return must(ledger.revision_read(name, 1)).has_value(); }},
  };
  // The second step of each shows what the fixed cost of a commit hides in the first.
  for (const auto& each : calls) {
    for (const auto& axis : {bytes(100, 100'000), bytes(100'000, 1'000'000)}) {
      sweep(each.first, axis, [&](Size size) -> Call {
        const auto name = place.fresh();
        const auto json = json_of(size);
        once(ledger, name, "{}", json);
        must(ledger.revision_publish(name, json));
        return [&, name, json](Size, Size) { return each.second(name, json); };
      });
    }
  }
  for (const Size few : {1, 100}) {
    const auto holding = [&](auto& stock) {
      return [&](Size count) -> Call {
        std::vector<StockLine> lines(count);
        for (auto& line : lines) line = {place.any(), 1};
        return [&, lines](Size, Size) { return hold_and_confirm(stock, place.fresh(), lines); };
      };
    };
    const Axis axis{"lines", few, StockLine::max_in_hold, "line"};
    sweep("stock_hold, stock_confirm", axis, holding(ledger));
    sweep("Batcher, stock_hold, stock_confirm", axis, holding(place.batcher));
  }
}

void sweep_queues(const Sweep& sweep, Place& place) {
  for (const bool spread : {true, false}) {
    const std::string name = "Batcher, holds and confirms of ";
    sweep(name + (spread ? "spread items" : "one item"), {"queued", 100, 10'000, "call"}, [&](Size calls) -> Call {
      return [&, calls, item = place.any()](Size, Size) {
        std::latch answered(calls);
        std::atomic<Size> right = 0;
        const auto expect = [&](Hold expected) {
          return [&, expected](const Result<Hold>& outcome) {
            if (outcome && *outcome == expected) ++right;
            answered.count_down();
          };
        };
        for (Size n = 0; n < calls; n += 2) {
          const auto id = place.fresh();
          place.batcher.stock_hold(id, {{spread ? place.any() : item, 1}}, 1h, expect(Hold::held));
          place.batcher.stock_confirm(id, expect(Hold::confirmed));
        }
        answered.wait();
        return right == calls;
      };
    });
  }
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 3 && count != 7) return 2;
  const std::vector<std::string> given(arguments, arguments + count);
  Sweep sweep{std::stoi(given[1]), std::regex(given[2])};
  if (count == 3) {
    for (const auto part : {sweep_algorithms, sweep_full_counters, sweep_budgets, sweep_llm}) part(sweep);
    return 0;
  }
  sweep.prefix = given[3].substr(0, given[3].find(':')) + ": ";
  Place usual(given[3], std::stoll(given[4]));
  Place fuller(given[5], std::stoll(given[6]));
  sweep_rows(sweep, usual, fuller);
  sweep_sizes(sweep, usual);
  sweep_queues(sweep, usual);
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
