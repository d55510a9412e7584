#include "text/constraint/value_grammar.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "fmt/format.h"
#include "text/constraint/pattern_grammar.h"
#include "text/reply/gemma_call.h"

namespace plimsoll {
namespace {

using Property = ObjectForm::Property;

// Which of an object's members are written, and in what order. `separator` stands between two.
std::string WriteMembers(const std::vector<Property>& properties, const std::string& separator,
                         const std::function<std::string(const Property&)>& member_of,
                         Ebnf& grammar) {
  // What may stand from a property on, if none is written before it and if some are.
  std::string first = Ebnf::Literal("");
  std::string later = Ebnf::Literal("");
  for (auto property = properties.rbegin(); property != properties.rend(); ++property) {
    if (!grammar.status().ok()) break;
    const std::string from_here = grammar.Rule(member_of(*property) + " " + later);
    const std::string separated = separator + " " + from_here;
    first = property->is_required ? from_here : grammar.Rule(from_here + " | " + first);
    later = grammar.Rule(property->is_required ? separated : separated + " | " + later);
  }
  return first;
}

// From `least` to `most` of `item`, with `separator` between them.
std::string WriteList(const std::string& item, const std::string& separator, int least, int most) {
  if (most == 0) return Ebnf::Literal("");
  const std::string some = item + " " +
                           Ebnf::Repeated(separator + " " + item, std::max(least - 1, 0),
                                          most == kEndless ? kEndless : most - 1);
  return Ebnf::Repeated(some, std::min(least, 1), 1);
}

// Writes values that have brackets and commas: JSON, or Gemma's if it is given Gemma's quote.
class ValueWriter {
 public:
  struct GemmaQuote {
    std::string expression;
    bool is_token = false;
  };

  ValueWriter(const Schema& schema, std::optional<GemmaQuote> gemma, Ebnf& grammar)
      : schema_(schema),
        gemma_(std::move(gemma)),
        grammar_(grammar),
        space_(gemma_ ? Ebnf::Literal("") : grammar.Rule(Ebnf::Regex(R"(( |\n[ \t]{0,40})?)"))),
        comma_(R"("," )" + space_),
        colon_(gemma_ ? R"(":")" : R"((":" | ": "))") {}

  // The name of the shape's rule, which Finish defines.
  std::string NameOf(ShapeId id) {
    std::string& name = names_[id];
    if (name.empty()) {
      name = grammar_.NewName();
      undefined_.push_back(id);
    }
    return name;
  }

  absl::Status Finish() {
    for (; !undefined_.empty() && grammar_.status().ok(); undefined_.pop_front()) {
      const Shape& shape = schema_.shapes[undefined_.front()];
      std::vector<std::string> ways = WaysButStrings(shape);
      for (const ShapeId branch : shape.branches) ways.push_back(NameOf(branch));
      for (const SchemaJson& value : shape.constants) {
        if (value.is_string()) ways.push_back(Constant(value));
      }
      if (shape.string) ways.push_back(String(shape));
      grammar_.Define(names_[undefined_.front()], Ebnf::AnyOf(ways));
    }
    return grammar_.status();
  }

  // Nor its branches.
  std::vector<std::string> WaysButStrings(const Shape& shape) {
    std::vector<std::string> ways;
    for (const SchemaJson& value : shape.constants) {
      if (!value.is_string()) ways.push_back(Constant(value));
    }
    if (shape.number)
      ways.push_back(grammar_.Rule(Ebnf::Regex(NumberRegex(*shape.number).value())));
    if (shape.array) ways.push_back(Array(*shape.array));
    if (shape.object) ways.push_back(Object(*shape.object));
    return ways;
  }

 private:
  std::string Quoted(const std::string& text) const {
    const std::string quote = gemma_ ? gemma_->expression : Ebnf::Literal("\"");
    return fmt::format("{0} {1} {0}", quote, text);
  }

  std::string Bracketed(std::string_view brackets, const std::string& inside) const {
    return fmt::format(R"("{}" {} {} {} "{}")", brackets[0], space_, inside, space_, brackets[1]);
  }

  std::string String(const Shape& shape) {
    if (!gemma_)
      return grammar_.Rule(Quoted(WritePattern(*shape.string, Spelling::kJson, grammar_)));
    if (gemma_->is_token) return Quoted(WritePattern(*shape.string, Spelling::kPlain, grammar_));
    return Quoted(shape.is_any_string
                      ? grammar_.TextWithout({kGemmaQuote})
                      : WritePattern(*shape.string, Spelling::kInsideTags, grammar_));
  }

  std::string Key(const std::string& name) const {
    const bool is_bare = !name.empty() && name.find_first_of(":,{}[]<\"' \t\r\n") == name.npos;
    return gemma_ && is_bare ? Ebnf::Literal(name) : Constant(name);
  }

  std::string Constant(const SchemaJson& value) const {
    if (gemma_ && value.is_string()) return Quoted(Ebnf::Literal(value.get<std::string>()));
    if (!value.is_structured() || value.empty()) return Ebnf::Literal(value.dump());
    std::string inside;
    for (const auto& member : value.items()) {
      if (!inside.empty()) inside += " " + comma_ + " ";
      if (value.is_object()) inside += Key(member.key()) + " " + colon_ + " ";
      inside += Constant(member.value());
    }
    return Bracketed(value.is_object() ? "{}" : "[]", inside);
  }

  std::string Array(const ArrayForm& array) {
    std::string inside;
    for (const ShapeId item : array.first_items) {
      inside += (inside.empty() ? "" : " " + comma_ + " ") + NameOf(item);
    }
    if (array.item && inside.empty()) {
      inside = WriteList(NameOf(*array.item), comma_, array.least, array.most);
    } else if (array.item) {
      inside += " " + Ebnf::Repeated(comma_ + " " + NameOf(*array.item), array.least, array.most);
    }
    return Bracketed("[]", inside);
  }

  std::string Object(const ObjectForm& object) {
    if (object.entry) {
      std::string key = NameOf(object.entry->key);
      if (gemma_ && schema_.shapes[object.entry->key].is_any_string) {
        key = Ebnf::AnyOf({key, Ebnf::Regex(R"([\w$.\-]+)")});
      }
      const std::string entry =
          grammar_.Rule(key + " " + colon_ + " " + NameOf(object.entry->value));
      return Bracketed("{}", WriteList(entry, comma_, object.least, object.most));
    }
    std::vector<Property> properties = object.properties;
    if (gemma_) {
      std::ranges::stable_sort(properties, {}, [](const Property& property) {
        return absl::AsciiStrToLower(property.name);
      });
    }
    const auto member_of = [this](const Property& property) {
      return Key(property.name) + " " + colon_ + " " + NameOf(property.shape);
    };
    return Bracketed("{}", WriteMembers(properties, comma_, member_of, grammar_));
  }

  const Schema& schema_;
  const std::optional<GemmaQuote> gemma_;
  Ebnf& grammar_;
  const std::string space_;
  const std::string comma_;
  const std::string colon_;
  std::map<ShapeId, std::string> names_;
  std::deque<ShapeId> undefined_;
};

absl::StatusOr<std::string> WriteRoot(ValueWriter writer) {
  std::string root = writer.NameOf(0);
  RETURN_IF_ERROR(writer.Finish());
  return root;
}

// The shapes with no branches that a shape comes down to.
std::vector<const Shape*> LeavesOf(const Schema& schema, ShapeId id) {
  std::vector<const Shape*> leaves;
  std::vector<ShapeId> pending = {id};
  std::set<ShapeId> seen;
  for (size_t i = 0; i < pending.size(); ++i) {
    const Shape& shape = schema.shapes[pending[i]];
    if (!seen.insert(pending[i]).second) continue;
    if (shape.branches.empty()) leaves.push_back(&shape);
    pending.insert(pending.end(), shape.branches.begin(), shape.branches.end());
  }
  return leaves;
}

class XmlWriter {
 public:
  XmlWriter(const Schema& schema, Ebnf& grammar, const GlmTags* glm = nullptr)
      : schema_(schema), grammar_(grammar), json_(schema, std::nullopt, grammar), glm_(glm) {}

  absl::StatusOr<std::string> Write() {
    std::vector<std::string> ways;
    for (const Shape* leaf : LeavesOf(schema_, 0)) {
      ASSIGN_OR_RETURN(ways.emplace_back(), Parameters(*leaf));
    }
    RETURN_IF_ERROR(json_.Finish());
    return Ebnf::AnyOf(ways);
  }

 private:
  static absl::Status Refuse(std::string_view what) {
    return InvalidArgument("has {}, which this model's format of calls cannot be held to", what);
  }

  absl::StatusOr<std::string> Parameters(const Shape& shape) {
    RETURN_IF_ERROR(grammar_.status());
    if (!shape.object) return Refuse("an enum or const of whole objects");
    const ObjectForm& object = *shape.object;
    if (object.entry) {
      if (!schema_.shapes[object.entry->key].is_any_string) return Refuse("rules for its keys");
      return Ebnf::Repeated(Parameter(Ebnf::Regex(R"([\w$.\-]{1,64})"), object.entry->value),
                            object.least, object.most);
    }
    for (const Property& property : object.properties) {
      if (property.name.empty() || property.name.find_first_of("\r\n\"<=>") != std::string::npos) {
        return Refuse("a property whose name is empty, or has a line end or one of \"<=>");
      }
    }
    const auto member_of = [this](const Property& property) {
      return Parameter(Ebnf::Literal(property.name), property.shape);
    };
    return WriteMembers(object.properties, "", member_of, grammar_);
  }

  std::string AnyText() {
    if (glm_ == nullptr) return grammar_.TextWithout({"<parameter", "</parameter"});
    return glm_->are_tokens ? grammar_.TextWithout({}) : grammar_.TextWithout({"</arg_value"});
  }

  std::string Parameter(const std::string& key, ShapeId value) {
    std::vector<std::string> ways;
    for (const Shape* leaf : LeavesOf(schema_, value)) {
      if (!grammar_.status().ok()) break;
      std::ranges::move(json_.WaysButStrings(*leaf), std::back_inserter(ways));
      for (const SchemaJson& constant : leaf->constants) {
        if (constant.is_string()) ways.push_back(Ebnf::Literal(constant.get<std::string>()));
      }
      if (!leaf->string) continue;
      ways.push_back(leaf->is_any_string
                         ? AnyText()
                         : WritePattern(*leaf->string, Spelling::kInsideTags, grammar_));
    }
    if (glm_ != nullptr) {
      return fmt::format("{} {} {} {} {}", glm_->before_key, key, glm_->before_value,
                         Ebnf::AnyOf(ways), glm_->after_value);
    }
    return fmt::format(R"("<parameter=" {} ">\n" {} "\n</parameter>\n")", key, Ebnf::AnyOf(ways));
  }

  const Schema& schema_;
  Ebnf& grammar_;
  ValueWriter json_;
  const GlmTags* const glm_;  // Null for Qwen.
};

}  // namespace

absl::StatusOr<std::string> WriteJsonGrammar(const Schema& schema, Ebnf& grammar) {
  return WriteRoot({schema, std::nullopt, grammar});
}

absl::StatusOr<std::string> WriteGemmaGrammar(const Schema& schema, std::optional<int> quote_token,
                                              Ebnf& grammar) {
  const ValueWriter::GemmaQuote quote{
      quote_token ? fmt::format("Token({})", *quote_token) : Ebnf::Literal(kGemmaQuote),
      quote_token.has_value()};
  return WriteRoot({schema, quote, grammar});
}

absl::StatusOr<std::string> WriteXmlGrammar(const Schema& schema, Ebnf& grammar) {
  return XmlWriter(schema, grammar).Write();
}

absl::StatusOr<std::string> WriteGlmGrammar(const Schema& schema, const GlmTags& tags,
                                            Ebnf& grammar) {
  return XmlWriter(schema, grammar, &tags).Write();
}

}  // namespace plimsoll
