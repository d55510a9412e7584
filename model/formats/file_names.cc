#include "model/formats/file_names.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/log.h"
#include "base/status.h"

namespace plimsoll {
namespace {

constexpr char kDecimalDigits[] = "0123456789";
constexpr int kMaxNamedParts = 99'999;
constexpr std::string_view kDraftPrefixes[] = {"mtp-", "eagle3-", "dflash-", "dspark-"};

// Where "00002-of-00003" lies in a name.
struct PartNumber {
  size_t begin, of, end;
  int count;
};

std::optional<PartNumber> FindPartNumber(const std::string& path) {
  const size_t of = absl::AsciiStrToLower(path).rfind("-of-");
  if (of == std::string::npos || of == 0) return std::nullopt;
  PartNumber number{.begin = path.find_last_not_of(kDecimalDigits, of - 1) + 1,
                    .of = of,
                    .end = std::min(path.find_first_not_of(kDecimalDigits, of + 4), path.size())};
  int part = 0;
  if (!absl::SimpleAtoi(path.substr(number.begin, of - number.begin), &part) ||
      !absl::SimpleAtoi(path.substr(of + 4, number.end - of - 4), &number.count) || part < 1 ||
      part > number.count || number.count > kMaxNamedParts) {
    return std::nullopt;
  }
  // Without leading zeros it may be part of a model's name, unless it ends the file's.
  const bool ends_stem = path.rfind('.') == number.end;
  return path[number.begin] == '0' || ends_stem ? std::optional(number) : std::nullopt;
}

std::string ShellWord(const std::string& text) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("-_./", c);
  };
  if (std::ranges::all_of(text, is_plain)) return text.starts_with('-') ? "./" + text : text;
  return "'" + absl::StrReplaceAll(Printable(text), {{"'", "'\\''"}}) + "'";
}

}  // namespace

std::vector<std::string> PartPaths(const std::string& path) {
  const std::optional<PartNumber> number = FindPartNumber(path);
  if (!number) return {path};
  const size_t width = path[number->begin] == '0' || path[number->of + 4] == '0'
                           ? number->of - number->begin
                           : size_t{1};
  std::vector<std::string> paths;
  for (int i = 1; i <= number->count; ++i) {
    paths.push_back(fmt::format("{}{:0{}}{}", path.substr(0, number->begin), i, width,
                                path.substr(number->of)));
  }
  return paths;
}

std::string WithoutPartNumber(const std::string& path) {
  const std::optional<PartNumber> number = FindPartNumber(path);
  if (!number) return path;
  const size_t solid = path.substr(0, number->begin).find_last_not_of("-_.") + 1;
  return path.substr(0, solid) + path.substr(number->end);
}

std::vector<std::string> ModelsAmong(const std::vector<std::string>& paths, const char* extension) {
  std::set<std::string> models;
  std::set<std::string> drafts;
  for (const std::string& path : paths) {
    const std::string file = absl::AsciiStrToLower(std::filesystem::path(path).filename().native());
    const bool is_accessory = file.starts_with('.') || absl::StrContains(file, "mmproj") ||
                              file.starts_with("imatrix") || file.ends_with("imatrix.gguf");
    if (!file.ends_with(extension) || is_accessory) continue;
    const bool is_draft = std::ranges::any_of(
        kDraftPrefixes, [&](std::string_view prefix) { return file.starts_with(prefix); });
    (is_draft ? drafts : models).insert(PartPaths(path).front());
  }
  // With nothing to draft for, the prefix is part of a model's name.
  if (models.empty()) models = std::move(drafts);
  return {models.begin(), models.end()};
}

std::optional<std::string> WholeOfPiece(const std::string& path) {
  constexpr std::string_view kExtension = ".gguf";
  const std::string lower = absl::AsciiStrToLower(path);
  const size_t found = lower.rfind(kExtension);
  if (found == std::string::npos) return std::nullopt;
  const size_t end = found + kExtension.size();
  std::string mark = lower.substr(end);
  if (mark.find_first_of(".-_") != 0) return std::nullopt;
  std::erase_if(mark, [](char c) { return absl::StrContains(".-_", c); });
  absl::string_view counter = mark;
  const bool says_so =
      absl::ConsumePrefix(&counter, "part") || absl::ConsumePrefix(&counter, "split");
  // A bare .part is a browser's unfinished download, and .gz is no counter of split(1)'s.
  const bool is_number = !counter.empty() && absl::ascii_isdigit(counter[0]) && counter != "7z";
  const bool is_letters = counter.size() == 1 || (counter.size() == 2 && counter[0] == 'a');
  if (!is_number && !is_letters && !(says_so && !counter.empty())) return std::nullopt;
  return path.substr(0, end);
}

std::vector<std::string> PiecesOf(const std::string& whole, const std::vector<std::string>& paths) {
  std::vector<std::string> pieces = paths;
  std::erase_if(pieces, [&](const std::string& path) { return WholeOfPiece(path) != whole; });
  // Shorter first, so that part2 comes before part10.
  std::ranges::sort(pieces, {},
                    [](const std::string& path) { return std::pair(path.size(), path); });
  return pieces;
}

absl::Status MustBeJoined(const std::string& whole, const std::vector<std::string>& pieces) {
  std::string words;
  for (const std::string& piece : pieces) words += ShellWord(piece) + " ";
  return InvalidArgument(
      "{} is cut into pieces that are not GGUF files themselves; with all of them at hand, join "
      "them and name the result: cat {}> {}",
      Printable(whole), words, ShellWord(whole));
}

}  // namespace plimsoll
