#include "cli/allocator.hpp"

#ifdef SEMEL_MIMALLOC
#include <mimalloc.h>
#endif

#include "base/process_limits.hpp"

namespace semel::cli {

void connect_allocator() {
#ifdef SEMEL_MIMALLOC
  // It gives freed memory back only at a later allocation nearby, which after a rush may never come.
  set_eager_release = [](bool eager) {
    static const auto usual_delay = mi_option_get(mi_option_decommit_delay);
    mi_option_set(mi_option_decommit_delay, eager ? 0 : usual_delay);
  };
#endif
}

}  // namespace semel::cli
