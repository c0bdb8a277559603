#pragma once

#include "io/loop.hpp"
#include "semel/limiter.hpp"

namespace semel::counters {

/// Goes on with an admission whose poll has said `waiting`, and whose `on_turn` wakes the signal. It gives `waiting` if
/// the loop aborts, or if `gives_up` is true while the admission waits for room. Nothing is charged then.
io::Task<Admission::Status> await_admission(Admission& admission, io::Signal& signal, auto gives_up) {
  // A store that is being asked may have charged already, so its answer is awaited in any case.
  const auto stops = [&] { return gives_up() && !admission.is_asking(); };
  auto status = Admission::Status::waiting;
  while (status == Admission::Status::waiting && !stops() && signal.loop().phase() != io::Loop::Phase::aborting) {
    co_await signal.wait(signal.now() + admission.poll_after());
    if (!stops()) status = admission.poll();
  }
  co_return status;
}

}  // namespace semel::counters
