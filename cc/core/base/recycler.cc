#include "cc/core/base/recycler.h"

#include <algorithm>
#include <mutex>
#include <new>
#include <utility>

#include "cc/core/base/huge_pages.h"

namespace bhe {
namespace {

constexpr size_t kLine = 64;

// It lies just before the array.
struct Head {
  void* allocation;
  size_t bytes;
  Head* older;  // While it is kept.
};

std::mutex mutex;
Head* newest = nullptr;

}  // namespace

void* TakeRecycled(size_t bytes) {
  if (IsRecycled(bytes)) {
    const std::lock_guard<std::mutex> lock(mutex);
    for (Head** link = &newest; *link != nullptr; link = &(*link)->older) {
      Head* const head = *link;
      if (head->bytes < bytes || head->bytes > bytes + bytes / 2) continue;
      *link = head->older;
      return head + 1;
    }
    // The next batch may be a little larger.
    bytes = std::min(bytes + bytes / 8, kMostKeptBytes / 2);
  }
  char* const allocation = new char[bytes + sizeof(Head) + kLine];
  char* array = allocation + sizeof(Head);
  array += -reinterpret_cast<uintptr_t>(array) % kLine;
  new (array - sizeof(Head)) Head{allocation, bytes, nullptr};
  PreferHugePages(array, bytes);
  return array;
}

void Recycle(void* memory) noexcept {
  Head* dropped = static_cast<Head*>(memory) - 1;
  if (IsRecycled(dropped->bytes)) {
    const std::lock_guard<std::mutex> lock(mutex);
    dropped->older = newest;
    newest = dropped;
    Head** link = &newest;
    for (size_t kept = 0;
         *link != nullptr && (kept += (*link)->bytes) <= kMostKeptBytes;)
      link = &(*link)->older;
    dropped = std::exchange(*link, nullptr);
  }
  while (dropped != nullptr)
    delete[] static_cast<char*>(
        std::exchange(dropped, dropped->older)->allocation);
}

}  // namespace bhe
