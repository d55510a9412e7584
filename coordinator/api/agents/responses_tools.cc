#include "coordinator/api/agents/responses_tools.h"

#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "base/status.h"

namespace plimsoll {
namespace {

// A namespace is repeated for each of its tools, so a long one would multiply a request's size.
constexpr size_t kMaxToolNameBytes = 256;

absl::StatusOr<std::string> ReadToolName(const JsonField& field) {
  std::string name;
  RETURN_IF_ERROR(field.Require(name));
  if (name.empty() || name.size() > kMaxToolNameBytes) {
    return field.Error(
        fmt::format("must have 1 to {} bytes, and has {}", kMaxToolNameBytes, name.size()));
  }
  return name;
}

std::string JoinedName(std::string_view space, std::string_view name) {
  return fmt::format("{}{}{}", space, space.empty() || space.ends_with("__") ? "" : "__", name);
}

class ToolListReader {
 public:
  ToolListReader(ChatForm& form, ClientTools& tools) : form_(form), tools_(tools) {}

  absl::Status ReadAllowed(const JsonField& choice) {
    if (choice["type"].json() != "allowed_tools") return absl::OkStatus();
    allowed_.emplace();
    ASSIGN_OR_RETURN(const std::vector<JsonField> listed, choice["tools"].Objects(kMaxTools));
    for (const JsonField& tool : listed) {
      if (!tool["name"].present()) continue;
      ASSIGN_OR_RETURN(std::string name, ReadJoinedName(tool));
      allowed_->insert(std::move(name));
    }
    return absl::OkStatus();
  }

  // `preface` describes the namespace. Its first tool says that for all of them.
  absl::Status ReadList(const JsonField& list, const std::string& space, std::string preface) {
    ASSIGN_OR_RETURN(const std::vector<JsonField> listed, list.Objects(kMaxTools));
    for (const JsonField& tool : listed) {
      std::string type, description;
      RETURN_IF_ERROR(tool["type"].Require(type));
      if (type != "function" && type != "custom" && type != "namespace") continue;
      ASSIGN_OR_RETURN(const std::string name, ReadToolName(tool["name"]));
      RETURN_IF_ERROR(tool["description"].Read(description));
      if (type == "namespace") {
        if (!space.empty()) return tool["type"].Error("a namespace cannot hold another");
        RETURN_IF_ERROR(ReadList(tool["tools"], name, std::move(description)));
      } else if (!allowed_ || allowed_->contains(JoinedName(space, name)) ||
                 allowed_->contains(space)) {
        AddParagraph(preface, description);
        RETURN_IF_ERROR(Add(tool, {name, space, type == "custom"}, std::exchange(preface, {})));
      }
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Add(const JsonField& tool, const ClientTool& known, std::string description) {
    const std::string name = JoinedName(known.space, known.name);
    if (!tools_.emplace(name, known).second) {
      return tool["name"].Error(fmt::format("two tools are called '{}'", name));
    }
    if (!known.is_custom) return form_.AddTool(name, description, tool["parameters"], tool);

    // Descriptions of such tools tell the model not to write a call's usual form.
    AddParagraph(
        description,
        fmt::format(
            "Call it like any other function, with all of its raw text as the argument `{}`.",
            kCustomToolParameter));
    std::string grammar;
    RETURN_IF_ERROR(tool["format"]["definition"].Read(grammar));
    if (!grammar.empty())
      AddParagraph(description, "That text must match this grammar:\n" + grammar);
    const Json parameters = {
        {"type", "object"},
        {"properties",
         {{kCustomToolParameter, {{"type", "string"}, {"description", "The raw text"}}}}},
        {"required", Json::array({kCustomToolParameter})}};
    return form_.AddTool(name, description, JsonField(parameters, tool.path()), tool);
  }

  ChatForm& form_;
  ClientTools& tools_;
  std::optional<std::set<std::string>> allowed_;  // Tools and namespaces. Absent means all.
};

}  // namespace

absl::StatusOr<std::string> ReadJoinedName(const JsonField& field) {
  std::string name, space;
  RETURN_IF_ERROR(field["name"].Require(name));
  RETURN_IF_ERROR(field["namespace"].Read(space));
  return JoinedName(space, name);
}

absl::Status AddResponsesTools(const JsonField& list, const JsonField& choice, ChatForm& form,
                               ClientTools& tools) {
  ToolListReader reader(form, tools);
  RETURN_IF_ERROR(reader.ReadAllowed(choice));
  return reader.ReadList(list, /*space=*/"", /*preface=*/"");
}

absl::Status SetResponsesToolChoice(const JsonField& choice, ChatForm& form) {
  const Json& type = choice["type"].json();
  if (!choice.json().is_object()) {
    form.Copy("tool_choice", choice);
  } else if (type == "allowed_tools") {
    form.Copy("tool_choice", choice["mode"]);
  } else if (type == "function" || type == "custom") {
    ASSIGN_OR_RETURN(const std::string name, ReadJoinedName(choice));
    form.Set("tool_choice", {{"type", "function"}, {"function", {{"name", name}}}}, choice);
    form.Rename("tool_choice.function", choice.path());
  } else {
    return choice["type"].Error(
        "must be function, custom or allowed_tools; this server runs no tools itself");
  }
  return absl::OkStatus();
}

}  // namespace plimsoll
