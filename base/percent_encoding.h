#ifndef PLIMSOLL_BASE_PERCENT_ENCODING_H_
#define PLIMSOLL_BASE_PERCENT_ENCODING_H_

#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>

namespace plimsoll {

// A part of a URI, with each %XX replaced by the byte that it stands for.
inline std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = text[i];
    if (byte == '%' && i + 2 < text.size()) {
      std::from_chars(&text[i + 1], &text[i + 1] + 2, byte, 16);
      i += 2;
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

}  // namespace plimsoll

#endif  // PLIMSOLL_BASE_PERCENT_ENCODING_H_
