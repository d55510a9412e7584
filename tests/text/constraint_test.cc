// What a constraint lets through, and what it keeps out. tests/end_to_end/test_constraints.py has
// `jsonschema` judge what comes of random paths.
#include <array>
#include <atomic>
#include <cstdlib>
#include <random>
#include <regex>

#include "tests/support/status_matchers.h"
#include "tests/text/byte_grammar.h"
#include "text/constraint/trial.h"

namespace plimsoll {
namespace {

struct ConstraintCase {
  std::string text;
  std::vector<std::string> allowed, barred;
};

void ExpectCases(Constraint::Kind kind, const std::vector<ConstraintCase>& cases) {
  const ByteGrammars grammars;
  for (const auto& [text, allowed, barred] : cases) {
    SCOPED_TRACE(text);
    const absl::StatusOr<Grammar> grammar = grammars.Compile({kind, text});
    EXPECT_OK(grammar);
    if (!grammar.ok()) continue;
    for (const std::string& one : allowed) EXPECT_TRUE(grammars.Matches(*grammar, one)) << one;
    for (const std::string& one : barred) EXPECT_FALSE(grammars.Matches(*grammar, one)) << one;
  }
}

TEST(ConstraintTest, RegexesMatchWholeTexts) {
  const std::string many(300, 'a');
  ExpectCases(Constraint::kRegex,
              {{R"(^\d{2,3}(-[a-c]+)?$)", {"12", "123-ca"}, {"1", "1234", "12-", "x12"}},
               {R"((a|)(?:b|c)*?\.{2}|)", {"..", "abcb..", ""}, {"a.", "aa.."}},
               {R"([^\s\]-]\u00e9[\x41-C😀])", {"xéA", "☀é😀"}, {" éA", "]éA", "-éA", "xéD"}},
               {R"([^\s])",
                {"\u0080", "\u0800", "\uFFFF", "\U00010000", "\U0010FFFF"},
                {"\xC0\xAF", "\xE0\x80\xAF", "\xF0\x80\x80\xAF", "\xF4\x90\x80\x80"}},
               {"a{,2}.", {"a{,2}é"}, {"aab", "a{,2}\n"}},
               {"[a-z]{2,300}!", {"ab!", many + "!"}, {"a!", many + "a!"}},
               {"a{300}", {many}, {many + "a", many.substr(1)}},
               {"([a-z]{1,20} ){2}", {"a bc "}, {"a ", many.substr(0, 21) + " a "}}});
}

std::string RandomRegex(std::mt19937& random, int depth) {
  const auto part = [&] { return RandomRegex(random, depth - 1); };
  if (depth == 0) return std::array{"a", "b", "c", "[ab]"}[random() % 4];
  const std::string first = part();
  switch (random() % 4) {
    case 0:
      return fmt::format("({}|{})", first, part());
    case 1:
      return first + part();
    default:
      const std::array repeats = {"*", "+", "?", "{2}", "{2,}", "{1,3}", "{0,2}", "{1,14}"};
      return fmt::format("({}{}){}", random() % 2 == 0 ? "c" : "", first, repeats[random() % 8]);
  }
}

TEST(ConstraintTest, RandomRegexesMatchWhatTheStandardLibraryMatches) {
  std::vector<std::string> texts = {""};
  for (size_t i = 0; texts[i].size() < 5; ++i) {
    for (const char letter : {'a', 'b', 'c'}) texts.push_back(texts[i] + letter);
  }
  const ByteGrammars grammars;
  std::mt19937 random(2);
  for (int round = 0; round < 120; ++round) {
    const std::string regex = RandomRegex(random, 3);
    const std::regex judge(regex, std::regex::ECMAScript | std::regex::nosubs);
    // A client's grammar reaches xgrammar's own reader of regexes.
    const Constraint constraint =
        round % 2 == 0 ? Constraint{Constraint::kRegex, regex}
                       : Constraint{Constraint::kGrammar, fmt::format("start: /{}/", regex)};
    ASSERT_OK_AND_ASSIGN(const Grammar grammar, grammars.Compile(constraint));
    for (const std::string& text : texts) {
      ASSERT_EQ(grammars.Matches(grammar, text), std::regex_match(text, judge))
          << "'" << text << "' and " << constraint.text;
    }
  }
}

TEST(ConstraintTest, StringsKeepTheirPatternsLengthsAndFormats) {
  ExpectCases(
      Constraint::kJsonSchema,
      {{R"({"type": "string"})",
        {R"("")", R"("a\"\\\/\n\u00e9\ud83d\ude00é")"},
        {"\"\n\"", R"("\x")", R"("\ud83d")", "\"\xED\xA0\x80\"", "\"\xFF\""}},
       {R"({"pattern": "b+"})", {R"("abc")", R"("\nb")"}, {R"("ac")", "1"}},
       {R"({"pattern": "^a|(^|/)b$"})", {R"("ax")", R"("x/b")", R"("b")"}, {R"("xa")", R"("xb")"}},
       {R"({"pattern": "^\"\\\\\\n$"})", {R"("\"\\\n")"}, {R"(""\")"}},
       {R"({"minLength": 2, "maxLength": 3})", {R"("éé")", R"("a\nb")"}, {R"("é")", R"("abcd")"}},
       {R"({"maxLength": 14})", {R"("a\"cdefghijklm")"}, {R"("abcdefghijklmno")"}},
       {R"({"pattern": "^x[a-c]*$", "minLength": 3, "maxLength": 4})",
        {R"("xab")", R"("xabc")"},
        {R"("xa")", R"("xabca")"}},
       {R"({"type": "string", "format": "date"})",
        {R"("2024-02-29")", R"("2000-02-29")", R"("1999-12-31")"},
        {R"("1900-02-29")", R"("2023-04-31")"}},
       {R"({"type": "string", "format": "uri", "minLength": 1, "maxLength": 2083})",
        {R"("https://en.example.org/wiki/A_(b)?q=%20#top")"},
        {R"("example.org")"}},
       {R"({"type": "string", "format": "email", "maxLength": 254})",
        {R"("ada.lovelace@c-d.org")"},
        {R"("a..b@c.org")"}},
       {R"({"type": "string", "format": "duration"})", {R"("P1DT2H")"}, {R"("P")"}},
       {R"({"type": "string", "format": "color"})", {R"("anything")"}, {}}});
}

TEST(ConstraintTest, KeywordsBesideOneAnotherAllApply) {
  ExpectCases(
      Constraint::kJsonSchema,
      {{R"({"$ref": "#/$defs/a~1b", "maximum": 5, "$defs": {"a/b": {"type": "integer"}}})",
        {"5"},
        {"6", "4.5"}},
       {R"({"type": "string", "enum": ["a", "bcd", 1], "maxLength": 2})",
        {R"("a")"},
        {"1", R"("bcd")"}},
       {R"({"properties": {"a": {"type": "null"}, "b": {"const": 1}},
            "anyOf": [{"required": ["a"]}, {"required": ["b"]}]})",
        {R"({"a": null})", "{\n  \"a\": null,\n  \"b\": 1\n}", R"({"b":1})"},
        {"{}", R"({"a": null,})", R"({"c": 1})"}},
       {R"({"allOf": [{"properties": {"a": true}, "additionalProperties": false},
                      {"properties": {"b": true}}]})",
        {R"({"a": [{"x": 1}]})"},
        {R"({"b": 1})"}},
       {R"({"items": {"$ref": "#"}, "maxItems": 2})", {"[[], [[]]]"}, {"[[], [], []]", "[1]"}},
       {R"({"items": [{"const": 1}], "additionalItems": {"const": 2}, "minItems": 2})",
        {"[1, 2, 2]"},
        {"[1]", "[2, 2]"}},
       {R"({"patternProperties": {"^x": {"type": "null"}}, "minProperties": 1})",
        {R"({"xy": null})"},
        {"{}", R"({"y": null})", R"({"x": 1})"}},
       {R"({"multipleOf": 0.5, "minimum": 0, "maximum": 1, "exclusiveMaximum": true})",
        {"0", "0.5"},
        {"1", "0.25"}},
       {R"({"oneOf": [{"type": "integer", "maximum": 0}, {"type": "number", "minimum": 1}]})",
        {"-3", "1.5"},
        {"0.5"}},
       {R"({"type": "integer", "minimum": -9223372036854775808, "maximum": 18446744073709551615})",
        {"-9223372036854775808", "9223372036854775807"},
        {"-9223372036854775809"}},
       {R"({"exclusiveMinimum": 0, "maximum": 1e300})",
        {"0.000001", "12345.5"},
        {"0", "0.0", "-0"}}});
}

TEST(ConstraintTest, ARangeHoldsExactlyItsNumbers) {
  const ByteGrammars grammars;
  std::mt19937 random(1);
  const auto spelled = [](int thousandths) { return fmt::format("{}", thousandths / 1000.0); };
  const auto pick = [&] {
    const int unit = std::array{1, 10, 1000, 1000}[random() % 4];
    return (static_cast<int>(random() % 241) - 120) * unit;
  };
  for (int round = 0; round < 60; ++round) {
    const int first = pick(), second = pick();
    const int low = std::min(first, second), high = std::max(first, second) + 2000;
    const bool is_integer = round % 2 == 0, is_open = round % 3 == 0;
    const std::string schema =
        fmt::format(R"({{"type": "{}", "{}": {}, "{}": {}}})", is_integer ? "integer" : "number",
                    is_open ? "exclusiveMinimum" : "minimum", spelled(low),
                    is_open ? "exclusiveMaximum" : "maximum", spelled(high));
    ASSERT_OK_AND_ASSIGN(const Grammar grammar,
                         grammars.Compile({Constraint::kJsonSchema, schema}));
    std::vector<int> values = {0, low - 1, low, low + 1, high - 1, high, high + 1};
    for (int i = 0; i < 30; ++i) values.push_back(pick());
    for (const int value : values) {
      const bool is_inside = is_open ? low < value && value < high : low <= value && value <= high;
      EXPECT_EQ(grammars.Matches(grammar, spelled(value)),
                is_inside && (!is_integer || value % 1000 == 0))
          << spelled(value) << " in " << schema;
    }
  }
}

TEST(ConstraintTest, WhatCannotBeEnforcedIsNamed) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"properties": {"a": {"not": {}}}})", "#/properties/a/not cannot be enforced"},
      {R"({"uniqueItems": true})", "#/uniqueItems"},
      {R"({"dependentRequired": {}})", "#/dependentRequired"},
      {R"({"multipleOf": 0.01})", "#/multipleOf"},
      {R"({"multipleOf": 5, "minimum": 0})", "#/multipleOf"},
      {R"({"oneOf": [{"type": "number"}, {"type": "integer"}]})", "#/oneOf"},
      {R"({"oneOf": [{"type": "string"}, {"required": ["a"]}]})", "#/oneOf"},
      {R"({"$ref": "https://example.org/a"})", "#/$ref must point into"},
      {R"({"$ref": "#/a"})", "#/$ref points to nothing"},
      {R"({"pattern": "a\\b"})", "#/pattern has \\b"},
      {R"({"pattern": "a^b"})", "#/pattern has a ^"},
      {R"({"allOf": [{"pattern": "a"}, {"pattern": "b"}]})", "#/allOf/1/pattern"},
      {R"({"pattern": "^abc$", "maxLength": 2})", "#/maxLength"},
      {R"({"minProperties": 2})", "#/minProperties"},
      {R"({"type": "text"})", "#/type must be"},
      {R"({"minItems": -1})", "#/minItems must be a count"},
      {R"({"minimum": 2, "maximum": 1})", "allows no value"},
      {R"({"properties": {"a": {"$ref": "#"}}, "required": ["a"]})", "allows no value"}};
  const ByteGrammars grammars;
  for (const auto& [schema, words] : cases) {
    EXPECT_THAT(grammars.Write({Constraint::kJsonSchema, schema}),
                FailsWith(absl::StatusCode::kInvalidArgument, words));
  }
}

TEST(ConstraintTest, UnionsThatMultiplyAreRefused) {
  std::string schema = R"({"allOf": [true)";
  for (int i = 0; i < 40; ++i) schema += R"(, {"anyOf": [{"minimum": 1}, {"maximum": 9}]})";
  EXPECT_THAT(ByteGrammars().Write({Constraint::kJsonSchema, schema + "]}"}),
              FailsWith(absl::StatusCode::kInvalidArgument, "too large"));
}

TEST(TrialTest, EndsWorkThatPassesALimit) {
  const auto end_of = [](const std::function<void()>& work) {
    return RunTrial(work, absl::Milliseconds(100), 16 << 20).value();
  };
  static std::atomic<const void*> kept;
  EXPECT_EQ(end_of([] { kept = new char[1 << 20]; }), TrialEnd::kFinished);
  EXPECT_EQ(end_of([] { kept = new char[1 << 28]; }), TrialEnd::kOutOfMemory);
  EXPECT_EQ(end_of([] {
              while (kept == nullptr) continue;
            }),
            TrialEnd::kOutOfTime);
  EXPECT_EQ(end_of(std::abort), TrialEnd::kCrashed);
}

}  // namespace
}  // namespace plimsoll
