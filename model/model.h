// Opening a MODEL argument: a GGUF file (any part of a split one), a Hugging Face folder,
// hf:ORG/REPO[@REVISION][:QUANT] or an address on the hub, or the name of a local Ollama model.
#ifndef PLIMSOLL_MODEL_MODEL_H_
#define PLIMSOLL_MODEL_MODEL_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/files/file.h"
#include "model/formats/metadata.h"
#include "model/spec.h"

namespace plimsoll {

struct ModelHeaders;

struct Model {
  ModelSpec spec;
  std::vector<std::shared_ptr<const File>> files;
  // A MODEL argument that names these same bytes from any directory and at any later time: an
  // absolute path, or a hub name with its commit.
  std::string source;
  // The absolute path of its LoRA adapter, which is the last of `files`. Empty if it has none.
  std::string adapter_source;
  // As `source`, for a draft model or a prediction layer in a file of its own; otherwise empty. Its
  // files follow the model's.
  std::string draft_source;
  // A digest of the settings, headers and file sizes: equal for two copies of a model, but also for
  // two fine-tunes of one base. worker/delivery/own_copy.h compares the weights.
  std::string fingerprint;
  std::shared_ptr<const ModelHeaders> model_headers;
};

// Reads headers only; a hub model that is not in the cache is read by range requests. Refuses an
// unsupported family, option or tensor type by name. `adapter`, unless it is empty, is the path of
// a LoRA adapter: a GGUF, or a folder that PEFT wrote. `draft`, unless it is empty, names the
// drafter as `source` names the model.
absl::StatusOr<Model> OpenModel(std::string_view source, std::string_view adapter = "",
                                std::string_view draft = "");

struct DownloadProgress {
  std::string_view file;
  int64_t done_bytes;  // Over all of the model's files.
  int64_t total_bytes;
};
// Returning false cancels the download, which can be resumed.
using ProgressCallback = std::function<bool(const DownloadProgress&)>;

// Brings a hub model's files into the standard cache, so that OpenModel reads them from disk. Does
// nothing for a local model. Several processes may fetch one model at once.
absl::Status FetchModel(std::string_view source, const ProgressCallback& progress);

// What a model ships about text. Needs no tensors, so a vocabulary-only GGUF has it too.
struct TextAssets {
  std::string origin;            // The file or folder, for messages.
  std::optional<Metadata> gguf;  // Set for a GGUF.
  // The contents of those that exist among config.json, generation_config.json, tokenizer.json,
  // tokenizer_config.json, special_tokens_map.json, chat_template.jinja, chat_template.json,
  // additional_chat_templates/tool_use.jinja, modules.json and 1_Pooling/config.json. Beside a
  // GGUF, those of Source::text_paths.
  std::map<std::string, std::string, std::less<>> files;
};

absl::StatusOr<TextAssets> ReadTextAssets(std::string_view source);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_MODEL_H_
