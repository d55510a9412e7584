// The filters that go over the items of something.
#include <algorithm>
#include <numeric>

#include "absl/strings/numbers.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace plimsoll::jinja {
namespace {

constexpr size_t kNamedOnly = -1;

List ItemsOf(const Value& subject) {
  List items = Iterate(subject).items();
  Budget::Spend(items.size());
  return items;
}

// `path` is nothing, an index, or keys and indices joined by dots, as "function.name".
// `fallback` stands in for each step that finds nothing.
Value Follow(Value item, const Value& path, const Value& fallback = {}) {
  if (path.is_nothing()) return item;
  for (const Value& part :
       path.is_string() ? Split(path.text(), Value::Text("."), -1, Side::kLeft) : List{path}) {
    int64_t index = 0;
    item = GetItem(item,
                   part.is_string() && absl::SimpleAtoi(part.str(), &index) ? Value(index) : part);
    if (!item.defined() && !fallback.is_nothing()) item = fallback;
  }
  return item;
}

// What the items are compared by.
List KeysOf(const List& items, const Value& path, bool case_sensitive) {
  List keys;
  for (const Value& item : items) {
    const Value key = Follow(item, path);
    keys.push_back(key.is_string() && !case_sensitive ? ChangeCase(key.text(), Case::kLower) : key);
  }
  return keys;
}

Value SortedBy(const List& items, const List& keys, bool reverse) {
  std::vector<size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](size_t a, size_t b) {
    if (Equal(keys[a], keys[b])) return false;  // Even if they have no order.
    return reverse ? Less(keys[b], keys[a]) : Less(keys[a], keys[b]);
  });
  List sorted;
  for (const size_t index : order) sorted.push_back(items[index]);
  return Value(std::move(sorted));
}

Value Sort(const Value& subject, const Arguments& arguments) {
  const List items = ItemsOf(subject);
  const List keys =
      KeysOf(items, arguments.Get(2, "attribute"), arguments.Flag(1, "case_sensitive"));
  return SortedBy(items, keys, arguments.Flag(0, "reverse"));
}

List PairsOf(const Value& dict) {
  if (!dict.is_dict()) Fail("expected a dict but found {}", dict.type_name());
  return FindMethod(dict, "items")(dict, {}).items();
}

Value DictSort(const Value& subject, const Arguments& arguments) {
  const List pairs = PairsOf(subject);
  const int64_t column = Equal(arguments.Get(1, "by"), Value::Text("value")) ? 1 : 0;
  const List keys = KeysOf(pairs, Value(column), arguments.Flag(0, "case_sensitive"));
  return SortedBy(pairs, keys, arguments.Flag(2, "reverse"));
}

Value Items(const Value& subject, const Arguments&) {
  return Value(subject.defined() ? PairsOf(subject) : List(), Value::kGenerator);
}

Value Unique(const Value& subject, const Arguments& arguments) {
  const List items = ItemsOf(subject);
  const List keys =
      KeysOf(items, arguments.Get(1, "attribute"), arguments.Flag(0, "case_sensitive"));
  Dict seen;
  List unique;
  for (size_t i = 0; i < items.size(); ++i) {
    if (seen.Find(keys[i]) != nullptr) continue;
    seen.Set(keys[i], Value());
    unique.push_back(items[i]);
  }
  return Value(std::move(unique), Value::kGenerator);
}

template <bool kLargest>
Value Extreme(const Value& subject, const Arguments& arguments) {
  const List items = ItemsOf(subject);
  if (items.empty()) return {};
  const List keys =
      KeysOf(items, arguments.Get(1, "attribute"), arguments.Flag(0, "case_sensitive"));
  const auto best =
      kLargest ? std::ranges::max_element(keys, Less) : std::ranges::min_element(keys, Less);
  return items[best - keys.begin()];
}

Value Sum(const Value& subject, const Arguments& arguments) {
  Value total = arguments.Get(1, "start", Value(int64_t{0}));
  for (const Value& item : ItemsOf(subject))
    total = Add(total, Follow(item, arguments.Get(0, "attribute")));
  return total;
}

Value Join(const Value& subject, const Arguments& arguments) {
  const Value separator = ToString(arguments.Get(0, "d"));
  const List items = ItemsOf(subject);
  TextBuilder joined;
  for (const Value& item : items) {
    if (&item != items.data()) joined.Append(separator.text());
    joined.Append(ToString(Follow(item, arguments.Get(1, "attribute"))).text());
  }
  return joined.Finish();
}

Value Map(const Value& subject, const Arguments& arguments) {
  if (!IsTrue(subject)) return Value(List(), Value::kGenerator);
  const Arguments rest = arguments.After(1);
  List results;
  for (const Value& item : ItemsOf(subject)) {
    if (arguments.positional.empty()) {
      results.push_back(Follow(item, arguments.Require(kNamedOnly, "attribute"),
                               arguments.Get(kNamedOnly, "default")));
    } else {
      results.push_back(ApplyFilter(arguments.positional[0].str(), item, rest));
    }
  }
  return Value(std::move(results), Value::kGenerator);
}

// select, reject, selectattr and rejectattr.
template <bool kKeepsPassing, bool kByAttribute>
Value Choose(const Value& subject, const Arguments& arguments) {
  if (!IsTrue(subject)) return Value(List(), Value::kGenerator);
  const Value path = kByAttribute ? arguments.Require(0, "attribute") : Value();
  const Value* test = arguments.Find(kByAttribute, "test");
  const Arguments rest = arguments.After(kByAttribute + 1);
  List chosen;
  for (const Value& item : ItemsOf(subject)) {
    const Value tested = Follow(item, path);
    const bool passes = test != nullptr ? ApplyTest(test->str(), tested, rest) : IsTrue(tested);
    if (passes == kKeepsPassing) chosen.push_back(item);
  }
  return Value(std::move(chosen), Value::kGenerator);
}

template <bool kFirst>
Value End(const Value& subject, const Arguments&) {
  const Value all = Iterate(subject);
  if (all.items().empty()) return {};
  return kFirst ? all.items().front() : all.items().back();
}

Value Reverse(const Value& subject, const Arguments&) {
  if (subject.is_string()) return Slice(subject, Value::None(), Value::None(), Value(int64_t{-1}));
  List items = ItemsOf(subject);
  std::ranges::reverse(items);
  return Value(std::move(items),
               subject.type() == Value::kGenerator ? Value::kList : Value::kGenerator);
}

Value Batch(const Value& subject, const Arguments& arguments) {
  const Value& size = arguments.Require(0, "linecount");
  if (size.integer() < 1) Fail("a batch cannot have {} items", size.integer());
  const Value items(ItemsOf(subject));
  const Value filler = arguments.Get(1, "fill_with");
  List batches;
  for (Value start(int64_t{0}); start.integer() < Length(items); start = Add(start, size)) {
    const Value batch = Slice(items, start, Add(start, size), Value::None());
    const Value missing(filler.is_nothing() ? 0 : size.integer() - Length(batch));
    batches.push_back(Add(batch, Multiply(Value(List{filler}), missing)));
  }
  return Value(std::move(batches), Value::kGenerator);
}

Value Count(const Value& subject, const Arguments&) { return Value(Length(subject)); }
Value ToList(const Value& subject, const Arguments&) { return Value(ItemsOf(subject)); }

constexpr Named<Builtin> kSequenceFilters[] = {
    {"batch", Batch},
    {"count", Count},
    {"dictsort", DictSort},
    {"first", End<true>},
    {"items", Items},
    {"join", Join},
    {"last", End<false>},
    {"length", Count},
    {"list", ToList},
    {"map", Map},
    {"max", Extreme<true>},
    {"min", Extreme<false>},
    {"reject", Choose<false, false>},
    {"rejectattr", Choose<false, true>},
    {"reverse", Reverse},
    {"select", Choose<true, false>},
    {"selectattr", Choose<true, true>},
    {"sort", Sort},
    {"sum", Sum},
    {"unique", Unique},
};

}  // namespace

Builtin FindSequenceFilter(std::string_view name) { return FindNamed(kSequenceFilters, name); }

}  // namespace plimsoll::jinja
