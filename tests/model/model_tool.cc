// Shows the Python tests what the model library makes of a MODEL argument, as JSON.
//
//   model_tool open MODEL           the spec
//   model_tool dump MODEL           each tensor's type, bytes and matrix scales
//   model_tool text MODEL           the text assets
//   model_tool read MODEL [TYPE]    the spec, with a checksum of each tensor's bytes; TYPE
//   quantises model_tool pieces MODEL [TYPE]  checks random pieces against whole tensors and their
//   extents model_tool fetch MODEL [BYTES]  downloads, and cancels once BYTES are done
//
// A failure prints its status to stderr and exits 1.
#include <algorithm>
#include <cstdio>
#include <limits>
#include <random>
#include <string>
#include <variant>
#include <vector>

#include "absl/strings/escaping.h"
#include "base/status.h"
#include "fmt/format.h"
#include "model/files/digest.h"
#include "model/model.h"
#include "model/weights/quantize.h"
#include "model/weights/tensor_reader.h"

namespace plimsoll {
namespace {

// As hexadecimal, so that any bytes survive.
std::string Hex(const std::string& bytes) { return '"' + absl::BytesToHexString(bytes) + '"'; }

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

// Lists a layer's tensors by their roles.
struct LayerPlaces {
  void Add(std::string_view role, const std::optional<Tensor>& tensor) const {
    if (tensor) places.emplace_back(fmt::format("{}.{}", layer, role), *tensor);
  }
  void Add(std::string_view role, const Projection& projection) const {
    Add(role, projection.weight);
    Add(fmt::format("{}.bias", role), projection.bias);
  }

  void operator()(const LatentAttentionSpec& /*op*/) const {}
  void operator()(const SparseAttentionSpec& op) const { (*this)(op.attention); }
  void operator()(const NgramSpec& /*op*/) const {}
  void operator()(const AttentionSpec& op) const {
    Add("attention_norm", block.norm);
    Add("post_attention_norm", block.post_norm);
    Add("query_norm", op.query_norm);
    Add("key_norm", op.key_norm);
    Add("query", op.query);
    if (op.key) Add("key", *op.key);
    if (op.value) Add("value", *op.value);
    if (op.gate) Add("attention_gate", *op.gate);
    Add("output", op.output);
  }
  void AddFeedForward(const auto& op) const {
    Add("ffn_norm", block.norm);
    Add("post_ffn_norm", block.post_norm);
    Add("gate", op.gate);
    Add("up", op.up);
    Add("down", op.down);
  }
  void operator()(const FeedForwardSpec& op) const { AddFeedForward(op); }
  void operator()(const ExpertsSpec& op) const {
    Add("router", op.router);
    AddFeedForward(op);
  }

  // The other kinds' tensors are only numbered.
  void operator()(const auto& /*op*/) const {
    int index = 0;
    for (const WeightUse& use : WeightsOf(block, WholeOf(block)))
      Add(fmt::format("other.{}", index++), *use.tensor);
  }

  size_t layer;
  const BlockSpec& block;
  NamedTensors& places;
};

// Each tensor under the name of its place in the spec.
NamedTensors Places(const ModelSpec& spec) {
  NamedTensors places = {{"embedding", spec.embedding}, {"final_norm", spec.final_norm}};
  if (spec.head) places.emplace_back("head", *spec.head);
  if (spec.ropes[0].rates.divisors) places.emplace_back("divisors", *spec.ropes[0].rates.divisors);
  for (size_t i = 0; i < spec.layers.size(); ++i) {
    for (const BlockSpec& block : spec.layers[i].blocks)
      std::visit(LayerPlaces{i, block, places}, block.op);
  }
  return places;
}

// From MODEL [TYPE].
absl::StatusOr<Model> Open(const std::vector<std::string>& args) {
  ASSIGN_OR_RETURN(Model model, OpenModel(args[1]));
  if (args.size() > 2) {
    ASSIGN_OR_RETURN(const TensorType type, ParseQuantizeType(args[2]));
    ASSIGN_OR_RETURN(model.spec, QuantizeOnLoad(model.spec, type));
  }
  return model;
}

absl::StatusOr<std::string> Read(const Model& model, const TensorPiece& piece) {
  std::string bytes(piece.bytes(), '\0');
  RETURN_IF_ERROR(ReadPiece(model, piece, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

TensorPiece Whole(const Tensor& tensor, int expert) {
  return {&tensor, {0, tensor.rows}, {0, tensor.columns}, expert};
}

// Refuses to read what no extent covers.
class FencedFile : public File {
 public:
  FencedFile(const Model& model, int index, std::vector<Extent> extents)
      : file_(*model.files[index]), index_(index), extents_(std::move(extents)) {}

  const std::string& name() const override { return file_.name(); }
  int64_t size() const override { return file_.size(); }
  absl::Status Read(int64_t offset, std::span<std::byte> out) const override {
    for (const Extent& extent : extents_) {
      if (extent.file != index_ || offset < extent.offset) continue;
      const int64_t run = extent.count == 1 ? 0 : (offset - extent.offset) / extent.stride;
      const int64_t end = extent.offset + run * extent.stride + extent.bytes;
      if (run < extent.count && offset + std::ssize(out) <= end) return file_.Read(offset, out);
    }
    return Internal("{} bytes at {} are in no extent", out.size(), offset);
  }

 private:
  const File& file_;
  const int index_;
  const std::vector<Extent> extents_;
};

absl::Status CheckRandomPiece(const Model& model, const Tensor& tensor, std::mt19937& random) {
  const auto within = [&](Range range, int unit) {
    std::uniform_int_distribution<int> units(0, range.size() / unit - 1);
    const auto [first, last] = std::minmax({units(random), units(random)});
    return Range{range.begin + first * unit, range.begin + (last + 1) * unit};
  };
  TensorPiece piece = Whole(tensor, within({0, tensor.stack}, 1).begin);
  ASSIGN_OR_RETURN(const std::string whole, Read(model, piece));
  piece.rows = within(piece.rows, 1);
  piece.columns = within(piece.columns, InfoOf(tensor.type).block_values);
  Model fenced;
  for (int i = 0; i < std::ssize(model.files); ++i) {
    fenced.files.push_back(std::make_shared<FencedFile>(model, i, ExtentsOf(piece)));
  }
  RETURN_IF_ERROR(ReadMatrixScale(fenced, tensor, piece.expert).status());
  if (tensor.reordered) RETURN_IF_ERROR(ReadColumnOrder(fenced, tensor).status());

  piece.rows = within(piece.rows, 1);
  std::string expected;
  for (int row = piece.rows.begin; row < piece.rows.end; ++row) {
    expected += whole.substr(
        row * RowBytes(tensor.type, tensor.columns) + RowBytes(tensor.type, piece.columns.begin),
        RowBytes(tensor.type, piece.columns.size()));
  }
  ASSIGN_OR_RETURN(const std::string actual, Read(fenced, piece));
  return actual == expected ? absl::OkStatus() : Internal("a piece differs from the whole");
}

absl::Status CheckPieces(const Model& model) {
  std::mt19937 random(1);
  int pieces = 0;
  for (const auto& [place, tensor] : Places(model.spec)) {
    for (int i = 0; i < 4; ++i, ++pieces) {
      RETURN_IF_ERROR(WithContext(CheckRandomPiece(model, tensor, random), place));
    }
  }
  fmt::print("{}", pieces);
  return absl::OkStatus();
}

void PrintOptions(const ModelSpec& spec) {
  std::vector<std::string> layers;
  for (const LayerSpec& layer : spec.layers) {
    const AttentionSpec* op = layer.Find<AttentionSpec>();
    if (op == nullptr) continue;
    const RopeSpec& rope = spec.ropes[op->rope];
    layers.push_back(
        fmt::format(R"({{"window": {}, "query_scale": {}, "frequencies": [{}], "magnitude": {}}})",
                    op->window, op->query_scale.value_or(0),
                    fmt::join(rope.rates.frequencies, ", "), rope.rates.magnitude));
  }
  fmt::print(R"("attention": [{}], )", fmt::join(layers, ", "));
}

absl::Status Describe(const Model& model, bool read) {
  const ModelSpec& spec = model.spec;
  std::vector<std::string> tensors;
  for (const auto& [place, tensor] : Places(spec)) {
    Digest digest;
    for (int expert = 0; read && expert < tensor.stack; ++expert) {
      ASSIGN_OR_RETURN(const std::string bytes, Read(model, Whole(tensor, expert)));
      digest.Add(bytes);
    }
    tensors.push_back(fmt::format(
        R"("{}": {{"name": "{}", "type": "{}", "shape": [{}, {}], "sha256": "{}"}})", place,
        tensor.name, InfoOf(tensor.type).name, tensor.rows, tensor.columns, digest.Finish()));
  }
  std::vector<std::string> layers;
  for (const LayerSpec& layer : spec.layers) {
    const AttentionSpec* op = layer.Find<AttentionSpec>();
    if (op == nullptr) continue;
    layers.push_back(fmt::format("[{}, {}, {}, {}]", op->heads, op->kv_heads, op->head_dim,
                                 CutOf(layer.blocks[1]).count));
  }
  fmt::print(R"({{"source": "{}", "fingerprint": "{}", "files": {}, "name": "{}", )", model.source,
             model.fingerprint, model.files.size(), spec.name);
  fmt::print(R"("family": "{}", "quantisation": "{}", "hidden": {}, "vocab": {}, "context": {}, )",
             spec.family, spec.quantisation, spec.hidden, spec.vocab, spec.trained_context);
  fmt::print(R"("epsilon": {}, "weight_bytes": {}, "parameters": {}, "pairs": "{}", )",
             spec.norm_epsilon, spec.weight_bytes, spec.parameters,
             spec.ropes[0].pairs == RopePairs::kAdjacent ? "adjacent" : "halves");
  PrintOptions(spec);
  fmt::print(R"("frequencies": [{}], "layers": [{}], "tensors": {{{}}}}})",
             fmt::join(spec.ropes[0].rates.frequencies, ", "), fmt::join(layers, ", "),
             fmt::join(tensors, ", "));
  return absl::OkStatus();
}

absl::Status Dump(const std::string& source) {
  ASSIGN_OR_RETURN(const Model model, OpenModel(source));
  std::vector<std::string> tensors;
  for (const auto& [place, tensor] : Places(model.spec)) {
    std::string bytes;
    std::vector<float> scales;
    for (int expert = 0; expert < tensor.stack; ++expert) {
      ASSIGN_OR_RETURN(const std::string matrix, Read(model, Whole(tensor, expert)));
      bytes += matrix;
      ASSIGN_OR_RETURN(scales.emplace_back(), ReadMatrixScale(model, tensor, expert));
    }
    tensors.push_back(fmt::format(R"("{}": {{"type": "{}", "bytes": {}, "scales": [{}]}})", place,
                                  InfoOf(tensor.type).name, Hex(bytes), fmt::join(scales, ", ")));
  }
  fmt::print("{{{}}}", fmt::join(tensors, ", "));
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
    if (args[0] == "open" || args[0] == "read" || args[0] == "pieces") {
      ASSIGN_OR_RETURN(const Model model, Open(args));
      return args[0] == "pieces" ? CheckPieces(model) : Describe(model, args[0] == "read");
    }
    if (args[0] == "dump") return Dump(args[1]);
    if (args[0] == "text") return Text(args[1]);
    if (args[0] == "fetch") {
      return Fetch(args[1],
                   args.size() > 2 ? std::stoll(args[2]) : std::numeric_limits<int64_t>::max());
    }
  }
  return InvalidArgument("usage: model_tool open|read|pieces|dump|text|fetch MODEL");
}

}  // namespace
}  // namespace plimsoll

int main(int argc, char** argv) {
  const absl::Status status = plimsoll::Run({argv + 1, argv + argc});
  if (!status.ok()) fmt::print(stderr, "{}\n", status.ToString());
  return status.ok() ? 0 : 1;
}
