#include "ledger/postgres/rows.hpp"

#include <libpq-fe.h>

#include "base/failure.hpp"

namespace semel::ledger::postgres {

Rows::Rows(pg_result* result) : result_(result, PQclear) {}

bool Rows::next() { return ++row_ < PQntuples(result()); }

Rows& Rows::only() {
  if (!next()) throw Failure("a statement gave no row");
  return *this;
}

bool Rows::is_null(int column) const { return PQgetisnull(result(), row_, column) == 1; }

std::string_view Rows::bytes(int column) const {
  return {PQgetvalue(result(), row_, column), static_cast<std::size_t>(PQgetlength(result(), row_, column))};
}

std::int64_t Rows::integer(int column) const {
  const auto value = bytes(column);
  const auto* data = reinterpret_cast<const unsigned char*>(value.data());
  switch (value.size()) {
    case 1: return *data;
    case 2: return boost::endian::load_big_s16(data);
    case 4: return boost::endian::load_big_s32(data);
    case 8: return boost::endian::load_big_s64(data);
    default: return 0;
  }
}

}  // namespace semel::ledger::postgres
