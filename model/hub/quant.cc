#include "model/hub/quant.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "model/files/damage.h"
#include "model/formats/file_names.h"
#include "model/formats/source.h"

namespace plimsoll {
namespace {

// Best first: the common trade of size against quality, then what is nearest to it.
constexpr const char* kDefaultQuants[] = {
    "q4_k_m",  "q4_k_s", "q4_0",   "q4_1",      "q5_k_m", "q5_k_s",  "q5_0",   "q5_1",
    "q6_k",    "q8_0",   "mxfp4",  "mxfp4_moe", "nvfp4",  "bf16",    "f16",    "f32",
    "iq4_xs",  "iq4_nl", "q3_k_l", "q3_k_m",    "iq3_m",  "iq3_s",   "q3_k_s", "iq3_xs",
    "iq3_xxs", "q2_k",   "iq2_m",  "iq2_s",     "iq2_xs", "iq2_xxs", "iq1_m",  "iq1_s"};

// In one spelling, without the extension and the part's number.
std::string Stem(const std::string& path) {
  const std::string lower =
      absl::StrReplaceAll(absl::AsciiStrToLower(path), {{"fp16", "f16"}, {"fp32", "f32"}});
  return std::string(absl::StripSuffix(WithoutPartNumber(lower), ".gguf"));
}

// F16 is not in BF16, nor Q4_0 in Q4_0_4_4.
bool HasWord(const std::string& stem, const std::string& word) {
  for (size_t at = stem.find(word); at != std::string::npos; at = stem.find(word, at + 1)) {
    const char after = stem.c_str()[at + word.size()];
    if ((at == 0 || !absl::ascii_isalnum(stem[at - 1])) && !absl::ascii_isalnum(after) &&
        after != '_') {
      return true;
    }
  }
  return false;
}

std::multiset<std::string> WordsOfName(const std::string& path) {
  return absl::StrSplit(Stem(path.substr(path.rfind('/') + 1)), absl::ByAnyChar("-."));
}

// In m-f16-Q4_K_M, the 16 bits are those of the model that it was made from.
bool NamesOnlyItsOrigin(const std::string& model, const std::string& word) {
  const auto is_quant = [](absl::string_view name) {
    absl::ConsumePrefix(&name, "i");
    return name.size() > 2 && name[0] == 'q' && absl::ascii_isdigit(name[1]) && name[2] == '_';
  };
  return (word == "f16" || word == "bf16" || word == "f32") &&
         std::ranges::any_of(WordsOfName(model), is_quant);
}

// Of m-Q4_K_M and its variant m-UD-Q4_K_M, only the first. Other names are other models.
std::vector<std::string> WithoutVariants(const std::vector<std::string>& models) {
  for (const std::string& plain : models) {
    const std::multiset<std::string> words = WordsOfName(plain);
    const auto extends_it = [&](const std::string& other) {
      const std::multiset<std::string> more = WordsOfName(other);
      return other == plain || (more.size() > words.size() && std::ranges::includes(more, words));
    };
    if (std::ranges::all_of(models, extends_it)) return {plain};
  }
  return models;
}

// The models that fit best: the whole name, or else its last word, or else any word.
std::vector<std::string> Matches(const std::vector<std::string>& models, const std::string& word) {
  std::map<std::string, std::string> by_stem[3];
  for (const std::string& model : models) {
    const std::string stem = Stem(model);
    if (!HasWord(stem, word) || NamesOnlyItsOrigin(model, word)) continue;
    const int rank = stem == word ? 0 : stem.ends_with(word) ? 1 : 2;
    // Some repositories hold a model both whole and in parts. The whole one sorts last.
    by_stem[rank][stem] = model;
  }
  std::vector<std::string> matches;
  for (const auto& rank : by_stem) {
    for (const auto& [stem, model] : rank) matches.push_back(model);
    if (!matches.empty()) break;
  }
  return WithoutVariants(matches);
}

absl::StatusOr<std::string> ChooseAmong(const std::vector<std::string>& models,
                                        const std::string& quant) {
  if (models.empty()) {
    return NotFound(
        "the repository has no GGUF files; leave out ':{}' to use its safetensors, or "
        "name a GGUF repository",
        Excerpt(quant));
  }
  if (quant.empty()) {
    if (models.size() == 1) return models.front();
    for (const char* usual : kDefaultQuants) {
      const std::vector<std::string> matches = Matches(models, usual);
      if (matches.size() == 1) return matches.front();
      if (!matches.empty()) break;
    }
    return InvalidArgument("add :QUANT or :FILE to choose one of {}", ListOf(models));
  }
  const std::vector<std::string> matches = Matches(models, Stem(quant));
  if (matches.empty()) {
    return NotFound("no file matches '{}'; the repository has {}", Excerpt(quant), ListOf(models));
  }
  if (matches.size() > 1) {
    return InvalidArgument("'{}' matches several files; put one of these in its place: {}",
                           Excerpt(quant), ListOf(matches));
  }
  return matches.front();
}

}  // namespace

absl::StatusOr<std::string> ChooseGguf(const std::vector<std::string>& paths,
                                       const std::string& quant) {
  std::vector<std::string> models = ModelsAmong(paths, ".gguf");
  if (quant.ends_with(".gguf") && std::ranges::count(paths, quant) > 0) {
    return PartPaths(quant).front();
  }
  absl::StatusOr<std::string> chosen = ChooseAmong(models, quant);
  if (!absl::IsNotFound(chosen.status())) return chosen;

  std::set<std::string> wholes;
  for (const std::string& path : paths) {
    if (const std::optional<std::string> whole = WholeOfPiece(path)) wholes.insert(*whole);
  }
  if (wholes.empty()) return chosen;
  models.insert(models.end(), wholes.begin(), wholes.end());
  ASSIGN_OR_RETURN(const std::string whole,
                   ChooseAmong(models, WholeOfPiece(quant).value_or(quant)));
  return WithContext(MustBeJoined(whole, PiecesOf(whole, paths)), "download its pieces first");
}

bool IsLooseMatch(const std::string& path, const std::string& quant) {
  return !Stem(path).ends_with(Stem(quant));
}

}  // namespace plimsoll
