#include <cstdio>
#include <semel/redis.hpp>

int main(int /*count*/, char** arguments) {
  const auto store = semel::connect_redis(arguments[1]);
  std::puts(store ? "connected" : store.error().message.c_str());
}
