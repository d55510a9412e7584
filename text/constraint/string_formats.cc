// Each regex matches the usual texts of its format, and nothing that a validator refuses.
#include <map>
#include <string>

#include "text/constraint/pattern.h"

namespace plimsoll {
namespace {

std::map<std::string_view, std::string> FormatRegexes() {
  const std::string leap_year =
      R"([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)";
  const std::string day =
      R"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)";
  const std::string date = R"(([1-9]\d{3}-()" + day + ")|(" + leap_year + ")-02-29)";
  const std::string minute = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = minute + R"(:[0-5]\d(\.\d{1,6})?(Z|[+-])" + minute + ")";
  const std::string clock_span =
      R"(T(\d{1,6}H(\d{1,6}M(\d{1,6}S)?)?|\d{1,6}M(\d{1,6}S)?|\d{1,6}S))";
  const std::string day_span = R"((\d{1,4}Y(\d{1,4}M(\d{1,4}D)?)?|\d{1,4}M(\d{1,4}D)?|\d{1,4}D))";
  const std::string label = "[a-z0-9]([a-z0-9-]*[a-z0-9])?";
  const std::string domain = "(" + label + R"(\.){1,5}[a-z]{2,12})";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string ipv4 = octet + R"((\.)" + octet + "){3}";
  const std::string hex = "[0-9a-fA-F]";
  const std::string group = hex + "{1,4}";
  const std::string three_groups = "(" + group + "(:" + group + "){0,2})?";
  const std::string plain = R"([\w.~!$&'()*+,;=:@/?-]*)";
  const std::string path = plain + "(%" + hex + "{2}" + plain + ")*";
  return {
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"duration", R"(P(\d{1,4}W|)" + day_span + "(" + clock_span + ")?|" + clock_span + ")"},
      {"email", R"([\w%+-]+(\.[\w%+-]+){0,3}@)" + domain},
      {"hostname", label + R"((\.)" + label + "){0,7}"},
      {"ipv4", ipv4},
      {"ipv6",
       group + "(:" + group + "){7}|" + three_groups + "::(" + group + "(:" + group + "){0,3})?"},
      {"uuid", hex + "{8}(-" + hex + "{4}){3}-" + hex + "{12}"},
      {"uri", "([a-z][a-z0-9+]{1,15}://(" + domain + "|localhost|" + ipv4 +
                  R"()(:[1-9]\d{0,3})?([/?])" + path + ")?|(file:///|mailto:|tel:|urn:)" + path +
                  ")(#" + path + ")?"},
  };
}

}  // namespace

std::string_view RegexOfFormat(std::string_view format) {
  static const std::map<std::string_view, std::string> kRegexes = FormatRegexes();
  const auto found = kRegexes.find(format);
  return found == kRegexes.end() ? std::string_view() : found->second;
}

}  // namespace plimsoll
