#ifndef PLIMSOLL_MODEL_FORMATS_METADATA_H_
#define PLIMSOLL_MODEL_FORMATS_METADATA_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace plimsoll {

// The keys of a GGUF header. Integers of every width are int64_t, and floats are double.
struct Metadata {
  using Value = std::variant<bool, int64_t, double, std::string, std::vector<int64_t>,
                             std::vector<double>, std::vector<std::string>>;

  // Null when the key is absent or holds another type.
  template <typename T>
  const T* Find(std::string_view key) const {
    const auto found = values.find(key);
    return found == values.end() ? nullptr : std::get_if<T>(&found->second);
  }

  std::map<std::string, Value, std::less<>> values;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FORMATS_METADATA_H_
