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
  // Fills all of `out` with bytes of the file as it was opened, or fails naming the file. Once a
  // file on disk has been written to, every read of it is FailedPrecondition.
  virtual absl::Status Read(int64_t offset, std::span<std::byte> out) const = 0;
  // A hint that these bytes will be read soon. It does not wait for them.
  virtual void WillRead(int64_t /*offset*/, int64_t /*bytes*/) const {}

  // Names the bytes that Read gives: it differs between two copies, and between two openings if
  // the file may have changed in between. Empty unless on disk.
  virtual std::string Stamp() const { return {}; }
  // The SHA-256 that the hub states for a file that is read from there. Read does not check it.
  virtual std::string StatedSha256() const { return {}; }
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FILES_FILE_H_
