#ifndef PLIMSOLL_BASE_WRAP_H_
#define PLIMSOLL_BASE_WRAP_H_

#include <cstddef>
#include <string>
#include <string_view>

namespace plimsoll {

// Breaks `text` at spaces into lines of 100 columns, of which the first `indent` are taken: by the
// caller on the first line, and by spaces on the rest. Control characters are spelled out.
std::string Wrapped(std::string_view text, size_t indent);

}  // namespace plimsoll

#endif  // PLIMSOLL_BASE_WRAP_H_
