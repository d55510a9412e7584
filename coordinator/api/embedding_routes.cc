#include "coordinator/api/embedding_routes.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "absl/strings/escaping.h"
#include "base/status.h"
#include "coordinator/api/json_input.h"
#include "coordinator/api/model_choice.h"
#include "coordinator/api/openai_refusals.h"
#include "coordinator/api/vectors_reply.h"
#include "fmt/format.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

constexpr std::string_view kNeverCut = "an input that is too long is refused, and never cut";

// What other servers take, and would change the answer.
constexpr Refusal kEmbeddingRefusals[] = {{"add_special_tokens", "true"},
                                          {"embd_normalize", "2"},
                                          {"embed_dtype", R"("float32")"},
                                          {"max_chunks_per_doc", "", kNeverCut},
                                          {"max_tokens_per_doc", "", kNeverCut},
                                          {"messages", "", "use input"},
                                          {"normalize", "true"},
                                          {"rank_fields", R"(["text"])"},
                                          {"truncate_prompt_tokens", "", kNeverCut}};

struct VectorsCall {
  EmbedRequest request;
  VectorsFormat format;
};

absl::StatusOr<std::vector<JsonField>> InputsIn(const JsonField& list) {
  if (!list.present()) return list.Error("is required");
  if (list.json().is_array() && list.json().size() > kMaxEmbedInputs) {
    return list.Error(
        fmt::format("has {} items, and the limit is {}", list.json().size(), kMaxEmbedInputs));
  }
  return list.Elements();
}

// {"model": ..., "NAME": [items], "usage": ...}
absl::Cord ListOfItems(Json head, std::string_view name, std::vector<std::string> items,
                       const Usage& usage) {
  head["usage"] = {{"prompt_tokens", usage.prompt_tokens}, {"total_tokens", usage.prompt_tokens}};
  std::string opening = WriteJson(head);
  opening.pop_back();
  absl::Cord body(fmt::format(R"({},"{}":[)", opening, name));
  for (std::string& item : items) {
    if (&item != &items.front()) body.Append(",");
    body.Append(std::move(item));
  }
  body.Append("]}");
  return body;
}

std::string EmbeddingItem(bool is_base64, int index, const std::vector<float>& values) {
  const std::string vector =
      is_base64 ? '"' +
                      absl::Base64Escape({reinterpret_cast<const char*>(values.data()),
                                          std::span(values).size_bytes()}) +
                      '"'
                : fmt::format("[{}]", fmt::join(values, ","));
  return fmt::format(R"({{"object":"embedding","index":{},"embedding":{}}})", index, vector);
}

absl::StatusOr<VectorsCall> ReadEmbeddings(const JsonField& body, const std::string& model) {
  VectorsCall call;
  const JsonField input = body["input"];
  const Json& json = input.json();
  std::vector<JsonField> inputs = {input};
  if (!json.is_string() && !(json.is_array() && !json.empty() && json.front().is_number())) {
    ASSIGN_OR_RETURN(inputs, InputsIn(input));
  }
  for (const JsonField& one : inputs) {
    EmbedRequest::Input& read = call.request.inputs.emplace_back();
    RETURN_IF_ERROR(one.json().is_array() ? one.Read(read.emplace<std::vector<int32_t>>())
                                          : one.Require(read.emplace<std::string>()));
  }
  RETURN_IF_ERROR(body["dimensions"].Read(call.request.dimensions));
  const JsonField encoding = body["encoding_format"];
  const bool is_base64 = encoding.json() == "base64";
  if (encoding.present() && !is_base64 && encoding.json() != "float") {
    return encoding.Error(R"(must be "float" or "base64")");
  }
  call.format = {
      .bytes_per_value = is_base64 ? 6 : 16,
      .item = std::bind_front(EmbeddingItem, is_base64),
      .whole = std::bind_front(ListOfItems, Json{{"object", "list"}, {"model", model}}, "data")};
  return call;
}

absl::StatusOr<VectorsCall> ReadRerank(const JsonField& body, const std::string& model) {
  VectorsCall call;
  RETURN_IF_ERROR(body["query"].Require(call.request.query));
  RETURN_IF_ERROR(body["instruction"].Read(call.request.instruction));
  bool returns_documents = false;
  RETURN_IF_ERROR(body["return_documents"].Read(returns_documents));
  int top_n = 0;  // All.
  RETURN_IF_ERROR(body["top_n"].Read(top_n));
  if (top_n < 0) return body["top_n"].Error("must be at least 0");

  struct Result {
    std::string document_member;
    float score = 0;
  };
  const auto results = std::make_shared<std::vector<Result>>();
  ASSIGN_OR_RETURN(const std::vector<JsonField> documents, InputsIn(body["documents"]));
  for (const JsonField& document : documents) {
    std::string text;
    RETURN_IF_ERROR((document.json().is_object() ? document["text"] : document).Require(text));
    results->push_back({returns_documents ? R"(,"document":)" + WriteJson({{"text", text}}) : ""});
    call.format.other_bytes += std::ssize(results->back().document_member);
    call.request.inputs.emplace_back(std::move(text));
  }
  call.format.item = [results](int index, const std::vector<float>& values) {
    Result& result = (*results)[index];
    result.score = values.front();
    return fmt::format(R"({{"index":{},"relevance_score":{}{}}})", index, result.score,
                       std::exchange(result.document_member, {}));
  };
  call.format.whole = [results, top_n, model](std::vector<std::string> items, const Usage& usage) {
    std::vector<int> order(items.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int i) { return (*results)[i].score; });
    if (top_n > 0 && top_n < std::ssize(order)) order.resize(top_n);
    std::vector<std::string> best;
    best.reserve(order.size());
    for (const int index : order) best.push_back(std::move(items[index]));
    return ListOfItems({{"model", model}}, "results", std::move(best), usage);
  };
  return call;
}

using ReadVectorsCall = absl::StatusOr<VectorsCall> (*)(const JsonField&, const std::string&);

// The body is freed on return, before the inputs are tokenised.
absl::StatusOr<VectorsCall> ReadVectorsBody(CallInput& call, ReadVectorsCall read,
                                            const std::string& model) {
  const std::string text = std::move(call.body);
  RETURN_IF_ERROR(call.budget.CheckWork(BytesToParseJson(text)));
  ASSIGN_OR_RETURN(const Json json, ParseJsonObject(text, /*field=*/""));
  const JsonField body(json);
  for (const Refusal& refusal : kEmbeddingRefusals) RETURN_IF_ERROR(Refuse(body, refusal));
  ASSIGN_OR_RETURN(VectorsCall parsed, read(body, model));
  RETURN_IF_ERROR(body["cache_salt"].Read(parsed.request.cache_salt));
  return parsed;
}

Endpoint VectorsEndpoint(EngineDirectory& engines, ReadVectorsCall read, std::string_view id_prefix,
                         std::string_view inputs_name) {
  const auto respond = [read, inputs_name](Engine& engine, CallInput& call) -> ReplyOr {
    absl::StatusOr<VectorsCall> parsed = ReadVectorsBody(call, read, engine.model_info().name);
    if (!parsed.ok()) {
      engine.NoteUnreadable(call.id, parsed.status());
      return parsed.status();
    }
    ReplyOr reply =
        NewVectorsReply(engine, std::move(parsed->request), std::move(parsed->format), call);
    return reply.ok() ? std::move(reply) : NameInputs(reply.status(), inputs_name);
  };
  return EngineEndpoint(engines, id_prefix, respond);
}

}  // namespace

std::vector<HttpRoute> EmbeddingRoutes(EngineDirectory& engines) {
  const Endpoint rerank = VectorsEndpoint(engines, ReadRerank, "rerank", "documents");
  return {{"POST", "/v1/embeddings", VectorsEndpoint(engines, ReadEmbeddings, "embd", "input")},
          {"POST", "/v1/rerank", rerank},
          {"POST", "/v2/rerank", rerank},
          {"POST", "/rerank", rerank}};
}

}  // namespace plimsoll
