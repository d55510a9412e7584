#include "model/families/ngrams.h"

#include <algorithm>
#include <limits>

#include "base/status.h"
#include "model/families/config_rules.h"
#include "model/files/damage.h"

namespace plimsoll {
namespace {

constexpr int kMostTableRows = std::numeric_limits<int>::max();
constexpr int kMostHeadsPerOrder = 64;

// False if the model has no table.
bool ChooseNgramLayer(ConfigReader& settings, std::string_view key, int first,
                      ModelConfig& model_config) {
  const std::vector<double> layers = settings.Numbers(key);
  if (layers.empty()) return false;
  const double index = layers.front() - first;
  if (layers.size() > 1 ||
      !(index >= 0 && index < static_cast<double>(model_config.layers.size()))) {
    settings.Fail(Unsupported(
        "{} must name one of the model's {} layers; more n-gram tables are not supported", key,
        model_config.layers.size()));
    return false;
  }
  model_config.ngram_layer = static_cast<int>(index);
  return true;
}

int32_t TokenNumbered(ConfigReader& settings, std::string_view key) {
  const std::vector<double> several =
      settings.HasNumbers(key) ? settings.Numbers(key) : std::vector<double>{};
  const double token = several.empty() ? settings.Number(key) : several.front();
  return token >= 0 && token < kMostTableRows ? static_cast<int32_t>(token) : 0;
}

void AddHead(ConfigReader& settings, int64_t first, int64_t rows, NgramTable& table) {
  if (first < 0 || rows < 1 || rows > kMostTableRows - first) {
    return settings.Fail(
        Unsupported("an n-gram head of {} rows from row {} is not supported; a table has 1 to {}",
                    rows, first, kMostTableRows));
  }
  table.heads.push_back({static_cast<int>(first), static_cast<int>(first + rows)});
}

int64_t PrimeFrom(int64_t number) {
  for (number = std::max<int64_t>(number, 2);; ++number) {
    int64_t divisor = 2;
    while (divisor * divisor <= number && number % divisor != 0) ++divisor;
    if (divisor * divisor > number) return number;
  }
}

// Odd numbers from SplitMix64, so small that no product with a token overflows.
std::vector<int64_t> MultipliersFrom(uint64_t seed, int count, int vocab) {
  constexpr uint64_t kStep = 0x9E3779B97F4A7C15;
  const uint64_t bound = std::numeric_limits<int64_t>::max() / vocab / 2;
  std::vector<int64_t> multipliers;
  for (int i = 0; i < count; ++i) {
    uint64_t z = seed + kStep * (i + 2);
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    multipliers.push_back(static_cast<int64_t>((z ^ z >> 31) % bound * 2 + 1));
  }
  return multipliers;
}

void CheckNgrams(ConfigReader& settings, const NgramSpec& op) {
  if (op.table.order >= 2 && op.taps >= 2 && op.table.width() > 0 && op.table.width() % 8 == 0 &&
      op.table.width() <= kMaxWidth)
    return;
  settings.Fail(
      Unsupported("n-grams of {} tokens, {} taps and a width of {} are not supported; the first "
                  "two must be at least 2, and the last a multiple of 8",
                  op.table.order, op.taps, op.table.width()));
}

// As rows of `columns`. A type that Tensor lacks has `raw_bytes` a value, and becomes F32.
Tensor PlaceOf(Binder& binder, const TensorTable::Unchecked& found, int columns,
               int raw_bytes = 0) {
  const StoredTensor& stored = found.tensor;
  const auto* info = std::ranges::find(kTensorTypes, raw_bytes > 0 ? "F32" : stored.type_name,
                                       &TensorTypeInfo::name);
  const int64_t rows = stored.shape.size() == 2 ? stored.shape.front() : 1;
  const int own_columns = raw_bytes > 0 ? columns * raw_bytes / 4 : columns;
  if (info == std::end(kTensorTypes) || HasMatrixScale(info->type) ||
      own_columns % info->block_values != 0 || columns * raw_bytes % 4 != 0 ||
      stored.shape.size() > 2 || rows < 1 || rows > kMostTableRows ||
      (stored.shape.empty() ? 1 : stored.shape.back()) != columns) {
    binder.table().Fail(Unsupported(
        "tensor '{}' is {} of shape [{}]; expected rows of {} in a supported type",
        Excerpt(stored.name), Excerpt(stored.type_name), fmt::join(stored.shape, ", "), columns));
    return {};
  }
  const Tensor tensor{stored.name, info->type, static_cast<int>(rows),
                      own_columns, found.file, stored.offset};
  if (tensor.bytes() > found.file_bytes - tensor.offset ||
      stored.byte_size.value_or(tensor.bytes()) != tensor.bytes()) {
    binder.table().Fail(
        InvalidArgument("the file does not hold the {} bytes of tensor '{}'; download it again",
                        tensor.bytes(), Excerpt(stored.name)));
  }
  return tensor;
}

void BindNgramTable(Binder& binder, NgramTable& table) {
  TensorTable& tensors = binder.table();
  const std::string owner = binder.Stem("ple.ple_embedding.");
  const std::string stem =
      binder.config().is_gguf() ? "per_layer_token_embd." : owner + "ngram_embedding.";
  int64_t rows = 0;
  const auto add = [&](const std::string& name) {
    const TensorTable::Unchecked* found = tensors.FindApart(name);
    if (found == nullptr) return false;
    const bool is_e4m3 = found->tensor.type_name == "F8_E4M3";
    if (!table.parts.empty() && is_e4m3 != table.is_e4m3) {
      tensors.Fail(Unsupported("only some parts of the n-gram table are FP8; all or none must be"));
    }
    table.is_e4m3 = is_e4m3;
    rows +=
        table.parts.emplace_back(PlaceOf(binder, *found, table.row_width, is_e4m3 ? 1 : 0)).rows;
    return true;
  };
  if (!add(stem + "weight")) {
    for (int part = 0; add(fmt::format("{}shard_{}.weight", stem, part));) ++part;
  }
  const int needed = std::ranges::max(table.heads, {}, &Range::end).end;
  if (rows < needed || rows > kMostTableRows) {
    tensors.Fail(InvalidArgument(
        "the n-gram table '{}weight' has {} rows, and its settings need {}", stem, rows, needed));
  }
  if (const auto* scale = tensors.FindApart(stem + "weight_scale")) {
    table.scale = PlaceOf(binder, *scale, 1);
    table.scale->rows = 1;
  } else if (table.is_e4m3) {
    tensors.Fail(InvalidArgument("tensor '{}weight_scale' is missing", stem));
  }
  const auto* stored = tensors.FindApart(owner + "layer_multipliers");
  if (stored != nullptr && stored->tensor.type_name == "I64" && stored->tensor.shape.size() == 1) {
    table.stored_multipliers = PlaceOf(binder, *stored, table.order, sizeof(int64_t));
  }
}

}  // namespace

void ReadNgramsJson(ConfigReader& settings, ModelConfig& model_config) {
  if (!ChooseNgramLayer(settings, "ple_layer_ids", 1, model_config)) return;
  NgramTable& table = model_config.ngrams.table;
  model_config.ngrams.taps = settings.Count("ple_conv_kernel_size", kMaxConvolutionTaps, 4);
  table.order = settings.Count("ngram_size", kMaxNgram, 3);
  table.heads_per_order = settings.Count("heads_per_ngram", kMostHeadsPerOrder, 8);
  const int heads = (table.order - 1) * table.heads_per_order;
  table.row_width =
      settings.Count("ple_embed_dim", kMaxWidth, model_config.spec.hidden) / std::max(heads, 1);
  table.boundary = TokenNumbered(settings, "eos_token_id");
  table.multipliers =
      MultipliersFrom(static_cast<uint64_t>(std::min(settings.Number("seed", 1234), 1e18)),
                      table.order, settings.Count("vocab_size", kMostTableRows));
  int64_t first = 0, rows = settings.Count("ngram_vocab_size_base", kMostTableRows, 20'000'000) - 1;
  for (int head = 0; head < heads && settings.status().ok(); ++head, first += rows) {
    rows = PrimeFrom(rows + 1);
    AddHead(settings, first, rows, table);
  }
  CheckNgrams(settings, model_config.ngrams);
}

void ReadNgramsGguf(ConfigReader& settings, ModelConfig& model_config) {
  if (!ChooseNgramLayer(settings, "ple.layers", 0, model_config)) return;
  NgramTable& table = model_config.ngrams.table;
  model_config.ngrams.taps = settings.Count("ple.conv_kernel", kMaxConvolutionTaps);
  table.order = settings.Count("ple.ngram_size", kMaxNgram);
  table.heads_per_order = settings.Count("ple.heads_per_ngram", kMostHeadsPerOrder);
  table.row_width = settings.Count("embedding_length_per_layer_input", kMaxWidth);
  table.boundary = TokenNumbered(settings, "ple.eos_token_id");
  table.multipliers = settings.Integers("ple.layer_multipliers");
  const std::vector<int64_t> firsts = settings.Integers("ple.head_offsets");
  const std::vector<int64_t> sizes = settings.Integers("ple.head_vocab_sizes");
  const int heads = (table.order - 1) * table.heads_per_order;
  if (std::ssize(table.multipliers) != table.order || std::ssize(firsts) != heads ||
      std::ssize(sizes) != heads) {
    return settings.Fail(
        InvalidArgument("ple.layer_multipliers must have {} integers, and ple.head_offsets and "
                        "ple.head_vocab_sizes {} each",
                        table.order, heads));
  }
  for (int head = 0; head < heads; ++head) AddHead(settings, firsts[head], sizes[head], table);
  CheckNgrams(settings, model_config.ngrams);
}

NgramSpec BindNgrams(Binder& binder) {
  NgramSpec op = binder.config().ngrams;
  const int hidden = binder.spec().hidden, wide = binder.config().streams * hidden;
  BindNgramTable(binder, op.table);
  op.key.weight = binder.Take(binder.Named("ple_key", "ple.key_proj"), wide, op.table.width());
  op.value.weight =
      binder.Take(binder.Named("ple_value", "ple.value_proj"), hidden, op.table.width());
  op.key_norm = binder.Norm(binder.Named("ple_norm_key", "ple.norm_key"), wide);
  op.query_norm = binder.Norm(binder.Named("ple_norm_query", "ple.norm_query"), wide);
  op.filter_norm = binder.Norm(binder.Named("ple_norm_conv", "ple.norm_conv"), wide);
  op.filter = binder.TakeFloats(binder.Named("ple_conv1d", "ple.conv1d"), wide, op.taps);
  return op;
}

}  // namespace plimsoll
