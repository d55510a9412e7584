// What a request's tools say about the calls that a model may write.
#ifndef PLIMSOLL_TEXT_REPLY_TOOL_SCHEMAS_H_
#define PLIMSOLL_TEXT_REPLY_TOOL_SCHEMAS_H_

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/value.h"

namespace plimsoll {

// Whether a value that is written without quotes is a string.
enum class StringChance { kNever, kUnlessLiteral, kAlways };

// The JSON Schema of one function's arguments.
class ParameterSchema {
 public:
  explicit ParameterSchema(jinja::Value schema) : root_(std::move(schema)) {}

  // Whether the schema names this parameter.
  bool Has(std::string_view name) const;

  // The value that a model means by `text`, written without quotes: only the schema tells the
  // string "12" from the number. Text that fits none of the parameter's types stays a string.
  jinja::Value ReadBare(std::string_view name, std::string_view text) const;
  // What can be said of that before the text is known. kNever covers a list of choices too.
  StringChance StringChanceOf(std::string_view name) const;

 private:
  jinja::Value root_;
};

// Immutable, so a request's choices share one.
class ToolSchemas {
 public:
  // Each tool as in Conversation::tools_json.
  explicit ToolSchemas(const std::vector<std::string>& tools_json);

  bool Has(std::string_view name) const { return json_by_name_.contains(name); }
  // Whether some function's name starts with `prefix`.
  bool HasPrefix(std::string_view prefix) const;
  // `written`, less a namespace that the model put before a function's name ("functions.search").
  std::string_view Resolve(std::string_view written) const;
  // For an unknown function, a schema that allows anything.
  ParameterSchema ParametersOf(std::string_view name) const;

 private:
  // As text, since parsed JSON takes many times the memory and few tools are called.
  std::map<std::string, std::string, std::less<>> json_by_name_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_REPLY_TOOL_SCHEMAS_H_
