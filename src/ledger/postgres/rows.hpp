#pragma once

#include <memory>

#include "ledger/postgres/values.hpp"

struct pg_result;

namespace semel::ledger::postgres {

/// A statement's result. It stands before the first row until `next` is called.
class Rows {
 public:
  explicit Rows(pg_result* result);

  bool next();
  /// Of a statement that always gives a row.
  Rows& only();
  bool is_null(int column) const;
  /// Of an integer or a boolean; 0 for NULL.
  std::int64_t integer(int column) const;
  Time time(int column) const { return epoch_2000 + Duration{integer(column)}; }
  /// Of text, bytea or a uuid.
  std::string_view bytes(int column) const;
  std::string text(int column) const { return std::string(bytes(column)); }

  pg_result* result() const { return result_.get(); }

 private:
  std::unique_ptr<pg_result, void (*)(pg_result*)> result_;
  int row_ = -1;
};

}  // namespace semel::ledger::postgres
