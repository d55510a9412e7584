// Shows the Python tests what the model library makes of a MODEL argument, as JSON.
//
//   model_tool open MODEL           the spec
//   model_tool text MODEL           the text assets
//   model_tool read MODEL           the spec, with a checksum of each tensor's bytes
//   model_tool fetch MODEL [BYTES]  downloads, and cancels once BYTES are done
//
// A failure prints its status to stderr and exits 1.
#include <cstdio>
#include <limits>
#include <string>
#include <variant>
#include <vector>

#include "absl/strings/escaping.h"
#include "base/status.h"
#include "fmt/format.h"
#include "model/digest.h"
#include "model/model.h"

namespace plimsoll {
namespace {

// As hexadecimal, so that any bytes survive.
std::string Hex(const std::string& bytes) { return '"' + absl::BytesToHexString(bytes) + '"'; }

// Each tensor under the name of its place in the spec.
std::vector<std::pair<std::string, Tensor>> Places(const ModelSpec& spec) {
  std::vector<std::pair<std::string, Tensor>> places = {{"embedding", spec.embedding},
                                                        {"final_norm", spec.final_norm}};
  if (spec.head) places.emplace_back("head", *spec.head);
  if (spec.ropes[0].rates.divisors) places.emplace_back("divisors", *spec.ropes[0].rates.divisors);
  for (size_t i = 0; i < spec.layers.size(); ++i) {
    const LayerSpec& layer = spec.layers[i];
    places.emplace_back(fmt::format("{}.attention_norm", i), layer.attention_norm);
    places.emplace_back(fmt::format("{}.ffn_norm", i), layer.ffn_norm);
    const std::pair<const char*, const Projection&> projections[] = {
        {"query", layer.query},   {"key", layer.key},   {"value", layer.value},
        {"output", layer.output}, {"gate", layer.gate}, {"up", layer.up},
        {"down", layer.down}};
    for (const auto& [role, projection] : projections) {
      places.emplace_back(fmt::format("{}.{}", i, role), projection.weight);
      if (projection.bias)
        places.emplace_back(fmt::format("{}.{}.bias", i, role), *projection.bias);
    }
  }
  return places;
}

absl::Status Open(const std::string& source, bool read) {
  ASSIGN_OR_RETURN(const Model model, OpenModel(source));
  const ModelSpec& spec = model.spec;
  std::vector<std::string> tensors;
  for (const auto& [place, tensor] : Places(spec)) {
    std::string bytes(read ? tensor.bytes() : 0, '\0');
    RETURN_IF_ERROR(
        model.files[tensor.file]->Read(tensor.offset, std::as_writable_bytes(std::span(bytes))));
    Digest digest;
    digest.Add(bytes);
    tensors.push_back(fmt::format(
        R"("{}": {{"name": "{}", "type": "{}", "shape": [{}, {}], "sha256": "{}"}})", place,
        tensor.name, InfoOf(tensor.type).name, tensor.rows, tensor.columns, digest.Finish()));
  }
  std::vector<std::string> layers;
  for (const LayerSpec& layer : spec.layers) {
    layers.push_back(fmt::format("[{}, {}, {}, {}]", layer.heads, layer.kv_heads, layer.head_dim,
                                 layer.ffn_width));
  }
  fmt::print(R"({{"source": "{}", "fingerprint": "{}", "files": {}, "name": "{}", )", model.source,
             model.fingerprint, model.files.size(), spec.name);
  fmt::print(R"("family": "{}", "quantisation": "{}", "hidden": {}, "vocab": {}, "context": {}, )",
             spec.family, spec.quantisation, spec.hidden, spec.vocab, spec.trained_context);
  fmt::print(R"("epsilon": {}, "weight_bytes": {}, "parameters": {}, "pairs": "{}", )",
             spec.norm_epsilon, spec.weight_bytes, spec.parameters,
             spec.ropes[0].pairs == RopePairs::kAdjacent ? "adjacent" : "halves");
  fmt::print(R"("frequencies": [{}], "layers": [{}], "tensors": {{{}}}}})",
             fmt::join(spec.ropes[0].rates.frequencies, ", "), fmt::join(layers, ", "),
             fmt::join(tensors, ", "));
  return absl::OkStatus();
}

struct ValueWriter {
  std::string operator()(const std::string& text) const { return Hex(text); }
  std::string operator()(const auto& scalar) const { return fmt::format("{}", scalar); }
  template <typename T>
  std::string operator()(const std::vector<T>& values) const {
    std::vector<std::string> items;
    for (const T& value : values) items.push_back((*this)(value));
    return fmt::format("[{}]", fmt::join(items, ", "));
  }
};

absl::Status Text(const std::string& source) {
  ASSIGN_OR_RETURN(const TextAssets assets, ReadTextAssets(source));
  std::vector<std::string> entries;
  for (const auto& [name, contents] : assets.files) {
    entries.push_back(fmt::format(R"("{}": {})", name, Hex(contents)));
  }
  if (assets.gguf) {
    for (const auto& [key, value] : assets.gguf->values) {
      entries.push_back(fmt::format(R"("{}": {})", key, std::visit(ValueWriter{}, value)));
    }
  }
  fmt::print("{{{}}}", fmt::join(entries, ", "));
  return absl::OkStatus();
}

absl::Status Fetch(const std::string& source, int64_t cancel_at_bytes) {
  std::vector<std::string> reports;
  RETURN_IF_ERROR(FetchModel(source, [&](const DownloadProgress& progress) {
    reports.push_back(fmt::format("[{}, {}]", progress.done_bytes, progress.total_bytes));
    return progress.done_bytes < cancel_at_bytes;
  }));
  fmt::print("[{}]", fmt::join(reports, ", "));
  return absl::OkStatus();
}

absl::Status Run(const std::vector<std::string>& args) {
  if (args.size() >= 2) {
    if (args[0] == "open" || args[0] == "read") return Open(args[1], args[0] == "read");
    if (args[0] == "text") return Text(args[1]);
    if (args[0] == "fetch") {
      return Fetch(args[1],
                   args.size() > 2 ? std::stoll(args[2]) : std::numeric_limits<int64_t>::max());
    }
  }
  return InvalidArgument("usage: model_tool open|read|text|fetch MODEL");
}

}  // namespace
}  // namespace plimsoll

int main(int argc, char** argv) {
  const absl::Status status = plimsoll::Run({argv + 1, argv + argc});
  if (!status.ok()) fmt::print(stderr, "{}\n", status.ToString());
  return status.ok() ? 0 : 1;
}
