#ifndef PLIMSOLL_MODEL_FILES_FILE_H_
#define PLIMSOLL_MODEL_FILES_FILE_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"

namespace plimsoll {

// A file on disk or on the hub, read by byte range. Safe to use from several threads.
class File {
 public:
  virtual ~File() = default;

  virtual const std::string& name() const = 0;
  virtual int64_t size() const = 0;
  // Fills all of `out`, or fails naming the file.
  virtual absl::Status Read(int64_t offset, std::span<std::byte> out) const = 0;
  // Changes whenever the bytes may have, and differs between two copies. Empty unless on disk.
  virtual std::string Stamp() const { return {}; }
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FILES_FILE_H_
