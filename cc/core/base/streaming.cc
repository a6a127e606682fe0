#include "cc/core/base/streaming.h"

#include <algorithm>
#include <fstream>

namespace bhe {

int64_t LeastStreamedBytes() {
  static const int64_t least = [] {
    // The cache that one core can reach. sysconf adds up those of a socket.
    int64_t kilobytes = 0;
    std::ifstream("/sys/devices/system/cpu/cpu0/cache/index3/size") >>
        kilobytes;
    return kilobytes > 0 ? std::min(kilobytes * 1024 * 3 / 4, kMostCachedBytes)
                         : kMostCachedBytes;
  }();
  return least;
}

}  // namespace bhe
