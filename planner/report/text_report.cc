#include <algorithm>
#include <cmath>

#include "absl/strings/str_join.h"
#include "base/log.h"
#include "base/size.h"
#include "base/wrap.h"
#include "fmt/core.h"
#include "planner/core/wording.h"
#include "planner/explanation.h"
#include "planner/report/offload_report.h"
#include "planner/report/report.h"
#include "planner/report/report_parts.h"

namespace plimsoll {
namespace {

constexpr size_t kLabelWidth = 10;
constexpr int kBarWidth = 48;

// ANSI attributes.
constexpr std::string_view kBold = "1";
constexpr std::string_view kDim = "2";
constexpr std::string_view kGood = "1;32";
constexpr std::string_view kBad = "1;31";
constexpr std::string_view kCaution = "1;33";

struct BarStyle {
  std::string_view cell;
  std::string_view colour;
};
// In the order of kMemoryParts.
constexpr BarStyle kBarStyles[] = {{"█", "34"}, {"▓", "32"}, {"▒", "33"}, {"░", "35"}};

std::string Repeated(std::string_view cell, int count) {
  std::string cells;
  for (int i = 0; i < count; ++i) cells += cell;
  return cells;
}

class TextWriter {
 public:
  TextWriter(const Plan& plan, const ModelSpec& model, const Cluster& cluster, ReportStyle style)
      : plan_(plan), model_(model), cluster_(cluster), style_(style) {}

  std::string Write(const std::vector<ReportSection>& opening) {
    out_ = Wrapped(DescribeModel(model_), 0) + "\n";
    for (const ReportSection& section : opening) {
      out_ += "\n" + Styled(section.heading, kBold) + "\n";
      WriteFacts(section.facts);
      out_ += section.text;
    }
    if (!opening.empty() && !opening.back().facts.empty()) out_ += "\n";
    out_ += plan_.fits ? fmt::format("{} on {}.\n", Styled("Fits", kGood), DescribeSplit(plan_))
                       : fmt::format("{} The nearest split is below.\n{}\n",
                                     Styled("Does not fit.", kBad), Wrapped(plan_.problem, 0));
    for (const Stage& stage : plan_.stages) WriteStage(stage);
    WriteFacts(KeyFacts(plan_, model_, cluster_));
    WriteSpeedChart();
    WriteAdvice();
    WriteFacts(Remarks(plan_, cluster_));
    return out_;
  }

 private:
  std::string Styled(std::string_view text, std::string_view attribute) const {
    if (!style_.colour || text.empty()) return std::string(text);
    return fmt::format("\x1b[{}m{}\x1b[0m", attribute, text);
  }

  // The whole bar is the device's free memory, or what it would need if that is more.
  std::string Bar(const Placement& placement) const {
    const int64_t free_bytes = cluster_.devices[placement.device].free_bytes;
    const auto scale = static_cast<double>(std::max(free_bytes, placement.total_bytes()));
    const std::array<int64_t, 4> parts = PartsOf(placement);
    std::string bar;
    int64_t bytes = 0;
    int cells = 0;
    for (size_t i = 0; i < parts.size(); ++i) {
      bytes += parts[i];
      const int end = static_cast<int>(std::lround(kBarWidth * (bytes / scale)));
      bar += Styled(Repeated(kBarStyles[i].cell, end - cells), kBarStyles[i].colour);
      cells = end;
    }
    return bar + Styled(Repeated("·", kBarWidth - cells), kDim);
  }

  void WriteStage(const Stage& stage) {
    out_ += "\n";
    for (const Placement& placement : stage.ranks) {
      const std::string use = DescribeUse(cluster_, placement);
      out_ += fmt::format("{}  {}: {}\n  {} {}\n",
                          Styled(Printable(DescribeDevice(cluster_, placement.device)), kBold),
                          DescribeLayers(placement.shard.layers),
                          DescribeShare(model_, placement.shard), Bar(placement),
                          SpareBytes(cluster_, placement) < 0 ? Styled(use, kBad) : use);
      const std::array<int64_t, 4> parts = PartsOf(placement);
      for (size_t i = 0; i < parts.size(); ++i) {
        out_ += fmt::format("  {} {} {}", Styled(kBarStyles[i].cell, kBarStyles[i].colour),
                            kMemoryParts[i], FormatSize(parts[i]));
      }
      if (placement.reserve_bytes > 0) out_ += "  reserve " + FormatSize(placement.reserve_bytes);
      out_ += "\n";
      if (placement.host_bytes > 0) out_ += "  " + DescribeOffload(model_, placement) + "\n";
    }
  }

  void WriteFacts(const std::vector<Fact>& facts) {
    if (!facts.empty()) out_ += "\n";
    for (const Fact& fact : facts) {
      out_ += Styled(fmt::format("{:<{}}", fact.label, kLabelWidth),
                     fact.label == "Warning" ? kCaution : kBold);
      out_ += Wrapped(fact.text, kLabelWidth) + "\n";
    }
  }

  void WriteSpeedChart() {
    const std::vector<DecodeSpeed>& speeds = plan_.predicted.decode_by_context;
    if (speeds.size() < 2) return;
    out_ += "\n" + Styled("Decode as the context fills, in tokens/s", kBold) + "\n";
    for (const DecodeSpeed& speed : speeds) {
      const double part = speed.tokens_per_second / speeds.front().tokens_per_second;
      out_ += fmt::format("{:>{}}  {} {}\n", WithCommas(speed.context), kLabelWidth,
                          Repeated("■", static_cast<int>(std::lround(kBarWidth * part))),
                          FormatRate(speed.tokens_per_second));
    }
  }

  void WriteAdvice() {
    size_t width = 0;
    for (const Advice& advice : plan_.advice) width = std::max(width, DescribeFlags(advice).size());
    if (!plan_.advice.empty())
      out_ += "\nEach of these was planned, and fits when added to the command:\n";
    for (const Advice& advice : plan_.advice) {
      out_ += fmt::format("  {}  {}\n",
                          Styled(fmt::format("{:<{}}", DescribeFlags(advice), width), kGood),
                          Printable(advice.text));
    }
    if (!plan_.hints.empty()) out_ += "\n";
    for (const std::string& hint : plan_.hints) out_ += Wrapped(hint, 0) + "\n";
  }

  const Plan& plan_;
  const ModelSpec& model_;
  const Cluster& cluster_;
  ReportStyle style_;
  std::string out_;
};

}  // namespace

std::string TextReport(const Plan& plan, const ModelSpec& model, const Cluster& cluster,
                       ReportStyle style, const std::vector<ReportSection>& opening) {
  return TextWriter(plan, model, cluster, style).Write(opening);
}

std::string Summary(const Plan& plan, const ModelSpec& model, const Cluster& cluster) {
  if (!plan.fits) {
    std::vector<std::string> flags;
    for (const Advice& advice : plan.advice) {
      const bool lossy = std::ranges::count(advice.flags, KvTypeName(TensorType::kQ4_0)) > 0;
      flags.push_back(DescribeFlags(advice) + (lossy ? " (which costs accuracy)" : ""));
    }
    return fmt::format("{} does not fit. {}\n{}", Printable(model.name), Printable(plan.problem),
                       flags.empty() ? Printable(absl::StrJoin(plan.hints, " "))
                                     : "It fits with " + absl::StrJoin(flags, ", or ") + ".");
  }
  const std::string where = plan.Placements().size() == 1
                                ? DescribeDevice(cluster, plan.stages[0].ranks[0].device)
                                : DescribeSplit(plan);
  std::string first = fmt::format("{} {} on {}", model.name, model.quantisation, where);
  const int64_t left_out = std::ranges::count_if(plan.unused, [&](const UnusedDevice& unused) {
    return !cluster.devices[unused.device].spill_only;
  });
  if (left_out > 0) first += fmt::format(", leaving out {}", Counted(left_out, "device"));
  first += fmt::format("; about {} tokens/s (estimate)",
                       FormatRate(plan.predicted.decode_tokens_per_second));
  if (plan.spilled_layers > 0) {
    first +=
        fmt::format(", with {} of {} spilled to the CPU, limited by {}", plan.spilled_layers,
                    Counted(std::ssize(model.layers), "layer"), plan.predicted.decode_bottleneck);
  }
  if (plan.OffloadedBytes() > 0) {
    first += fmt::format(", with {} in host RAM, limited by {}", DescribeOffloaded(plan, model),
                         plan.predicted.decode_bottleneck);
  }
  if (plan.limits.has_drafter) {
    first += fmt::format(", or {} with --speculate {}",
                         FormatRate(plan.speculation.pace.tokens_per_second),
                         SpeculationName(plan.speculation.method));
  }
  first += ".";
  std::string second =
      fmt::format("Context {}: {}.", Counted(plan.limits.context, "token"), plan.context_reason);
  if (!plan.speculation.against_drafter.empty()) {
    second += fmt::format(" The drafter is left out: {}.", plan.speculation.against_drafter);
  }
  for (const Advice& advice : plan.faster) {
    second += fmt::format(" {}: {}.", advice.text, DescribeFlags(advice));
  }
  return Printable(first) + "\n" + Printable(second);
}

}  // namespace plimsoll
