#include "coordinator/api/openai_constraints.h"

#include <algorithm>

#include "base/status.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

constexpr char kAnyObjectSchema[] = R"({"type":"object"})";

struct ConstraintField {
  std::string_view name;
  Constraint::Kind kind;
};

// llama.cpp's, vLLM's and SGLang's.
constexpr ConstraintField kConstraintFields[] = {{"json_schema", Constraint::kJsonSchema},
                                                 {"guided_json", Constraint::kJsonSchema},
                                                 {"regex", Constraint::kRegex},
                                                 {"guided_regex", Constraint::kRegex},
                                                 {"choices", Constraint::kChoices},
                                                 {"guided_choice", Constraint::kChoices},
                                                 {"grammar", Constraint::kGrammar},
                                                 {"guided_grammar", Constraint::kGrammar},
                                                 {"ebnf", Constraint::kGrammar}};
// The members of vLLM's structured_outputs.
constexpr ConstraintField kStructuredOutputs[] = {{"json", Constraint::kJsonSchema},
                                                  {"regex", Constraint::kRegex},
                                                  {"choice", Constraint::kChoices},
                                                  {"grammar", Constraint::kGrammar}};

// Takes the one constraint that a request may have, in whichever field it comes.
class ConstraintReader {
 public:
  explicit ConstraintReader(CompletionRequest& request) : request_(request) {}

  absl::Status Read(const JsonField& field, Constraint::Kind kind) {
    // An empty string is what a form sends for an empty box.
    // NOLINTNEXTLINE(readability-container-size-empty): JSON's empty() is false for any string.
    if (!field.present() || field.json() == "") return absl::OkStatus();
    Constraint constraint{kind};
    if (kind == Constraint::kChoices) {
      RETURN_IF_ERROR(field.Read(constraint.choices));
    } else if (kind == Constraint::kJsonSchema && !field.json().is_string()) {
      constraint.text = WriteJson(field.json());
    } else {
      RETURN_IF_ERROR(field.Read(constraint.text));
    }
    return Set(field, std::move(constraint));
  }

  absl::Status RequireAnyObject(const JsonField& field) {
    return Set(field, {Constraint::kJsonSchema, kAnyObjectSchema});
  }

  absl::Status ReadResponseFormat(const JsonField& format) {
    RETURN_IF_ERROR(format.CheckObject());
    if (!format.present()) return absl::OkStatus();
    std::string type;
    RETURN_IF_ERROR(format["type"].Require(type));
    if (type == "text") return absl::OkStatus();
    if (type != "json_object" && type != "json_schema") {
      return format["type"].Error(R"(must be "text", "json_object" or "json_schema")");
    }
    RETURN_IF_ERROR(format["json_schema"].CheckObject());
    // llama.cpp's clients put the schema beside the type.
    const JsonField schema =
        (format["schema"].present() ? format : format["json_schema"])["schema"];
    if (schema.present()) return Read(schema, Constraint::kJsonSchema);
    return type == "json_object" ? RequireAnyObject(format) : schema.Error("is required");
  }

  absl::Status ReadStructuredOutputs(const JsonField& outputs) {
    RETURN_IF_ERROR(outputs.CheckObject());
    for (const auto& [name, kind] : kStructuredOutputs) RETURN_IF_ERROR(Read(outputs[name], kind));
    for (const std::string_view name : {"structural_tag", "whitespace_pattern"}) {
      if (outputs[name].present()) return outputs[name].Error("is not supported");
    }
    bool wants_object = false;
    RETURN_IF_ERROR(outputs["json_object"].Read(wants_object));
    return wants_object ? RequireAnyObject(outputs["json_object"]) : absl::OkStatus();
  }

 private:
  absl::Status Set(const JsonField& field, Constraint constraint) {
    std::string& name = request_.field_names["constraint"];
    if (!name.empty()) {
      return field.Error(fmt::format("cannot go with {}; an answer has one constraint", name));
    }
    name = field.path();
    request_.options.constraint = std::move(constraint);
    return absl::OkStatus();
  }

  CompletionRequest& request_;
};

absl::Status ReadFunctionName(const JsonField& choice, std::vector<std::string>& names) {
  if (choice["type"].present() && choice["type"].json() != "function") {
    return choice["type"].Error(R"(is not supported other than as "function")");
  }
  return choice["function"]["name"].Require(names.emplace_back());
}

absl::Status ReadToolChoice(const JsonField& field, ToolChoice& choice) {
  const Json& json = field.json();
  // "none" has left the tools out already. "any" is Mistral's word.
  if (!field.present() || json == "auto" || json == "none") return absl::OkStatus();
  choice.is_required = true;
  if (json == "required" || json == "any") return absl::OkStatus();
  if (!json.is_object()) return field.Error(R"(must be "auto", "none", "required" or an object)");
  if (field["type"].json() != "allowed_tools") {
    choice.allows_several = false;
    return ReadFunctionName(field, choice.names);
  }
  const JsonField mode = field["allowed_tools"]["mode"];
  if (mode.json() != "auto" && mode.json() != "required") {
    return mode.Error(R"(must be "auto" or "required")");
  }
  choice.is_required = mode.json() == "required";
  const JsonField list = field["allowed_tools"]["tools"];
  if (list.json().empty() || list.json().size() > kMaxTools) {
    return list.Error(fmt::format("must be a list of 1 to {} tools", kMaxTools));
  }
  ASSIGN_OR_RETURN(const std::vector<JsonField> tools, list.Elements());
  for (const JsonField& tool : tools) RETURN_IF_ERROR(ReadFunctionName(tool, choice.names));
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadConstraints(const JsonField& body, CompletionRequest& request) {
  ConstraintReader reader(request);
  RETURN_IF_ERROR(reader.ReadResponseFormat(body["response_format"]));
  RETURN_IF_ERROR(reader.ReadStructuredOutputs(body["structured_outputs"]));
  for (const auto& [name, kind] : kConstraintFields) RETURN_IF_ERROR(reader.Read(body[name], kind));
  const JsonField format = body["format"];  // Ollama's.
  RETURN_IF_ERROR(format.json() == "json" ? reader.RequireAnyObject(format)
                                          : reader.Read(format, Constraint::kJsonSchema));
  for (const char* name : {"min_new_tokens", "min_tokens"}) {
    if (!body[name].present()) continue;
    RETURN_IF_ERROR(body[name].Read(request.options.min_tokens));
    request.field_names["min_tokens"] = name;
  }
  return body["stop_token_ids"].Read(request.options.stop_token_ids);
}

absl::Status ReadChatConstraints(const JsonField& body, CompletionRequest& request) {
  Request& options = request.options;
  options.tool_choice.allows_several = request.parallel_tool_calls;
  RETURN_IF_ERROR(ReadToolChoice(body["tool_choice"], options.tool_choice));
  for (const char* name :
       {"reasoning_budget", "thinking_budget", "thinking_budget_tokens", "thinking_token_budget"}) {
    int budget = -1;  // No limit.
    RETURN_IF_ERROR(body[name].Read(budget));
    if (budget == -1) continue;
    options.reasoning_budget = budget;
    request.field_names["reasoning_budget"] = name;
  }
  return absl::OkStatus();
}

}  // namespace plimsoll
