#ifndef PLIMSOLL_TEXT_REPLY_XML_DRAFT_H_
#define PLIMSOLL_TEXT_REPLY_XML_DRAFT_H_

#include <cstddef>
#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "text/reply/tool_schemas.h"

namespace plimsoll {

// Follows a function's <parameter=key> tags while a model writes them, and spells them as the
// finished call's JSON will be spelled. A string is given as it grows, and any other value once the
// next parameter starts. It falls silent at a tag that may or may not end a value.
class XmlDraft {
 public:
  // The parameters start at `offset`. GLM has other tags, and no line ends around its values.
  XmlDraft(size_t offset, bool is_glm) : offset_(offset), is_glm_(is_glm) {}

  // What `text` adds to the JSON. Each `text` starts with the one before.
  std::string Advance(std::string_view text, const ToolSchemas& tools, std::string_view function);

 private:
  // Takes the opening tag at `offset_`, and says whether there was one.
  bool ReadKey(std::string_view text, std::string& json);
  // Where the open value ends at the earliest.
  size_t FindTag(std::string_view text) const;
  void AddText(std::string_view value, std::string& json);

  size_t offset_;  // How far the text has been searched.
  bool is_glm_;
  bool has_brace_ = false;
  std::set<std::string, std::less<>> keys_;

  // Of the open value.
  std::string key_;  // Empty if there is none.
  size_t start_ = 0;
  StringChance string_chance_ = StringChance::kNever;
  size_t given_bytes_ = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_REPLY_XML_DRAFT_H_
