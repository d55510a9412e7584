#include <algorithm>
#include <utility>

#include "absl/strings/str_replace.h"
#include "base/size.h"
#include "fmt/core.h"
#include "planner/report/memory_chart.h"
#include "planner/report/offload_report.h"
#include "planner/report/report.h"
#include "planner/report/report_parts.h"
#include "planner/report/speed_chart.h"

namespace plimsoll {
namespace {

// The classes p0 to p3 are kMemoryParts.
constexpr std::string_view kStyle = R"css(
:root { color-scheme: light dark; --ink: #1c2330; --soft: #5b6575; --page: #fff; --card: #f4f6f9;
  --line: #d3d9e2; --good: #14733c; --bad: #b3261e; }
@media (prefers-color-scheme: dark) { :root { --ink: #e6eaf0; --soft: #a2acbb; --page: #14181f;
  --card: #1e242e; --line: #39424f; --good: #5fd08b; --bad: #ff8a80; } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--page);
  max-width: 62rem; margin: 0 auto; padding: 1.5rem 1rem; overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; margin: 0; } h2 { font-size: 1.15rem; margin: 2rem 0 .6rem; }
h3 { font-size: 1rem; margin: 0 0 .5rem; } p { margin: .3rem 0; }
.good { color: var(--good); } .bad { color: var(--bad); } .soft, dt { color: var(--soft); }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .25rem 1rem; } dd { margin: 0; }
code { background: var(--card); padding: .1rem .35rem; border-radius: 4px; }
.stage { border: 1px solid var(--line); border-radius: 8px; padding: .8rem; }
.ranks { display: grid; grid-template-columns: repeat(auto-fit, minmax(15rem, 1fr)); gap: .6rem; }
.rank { background: var(--card); border-radius: 6px; padding: .6rem; font-size: .9rem; }
.handover { text-align: center; color: var(--soft); margin: .3rem; }
.bar { position: relative; display: flex; height: 1.1rem; background: var(--line); margin: .4rem 0; }
.limit { position: absolute; top: -3px; bottom: -3px; border-left: 2px solid var(--bad); }
.key { display: inline-block; width: .7rem; height: .7rem; margin-right: .3rem; }
.part { display: inline-block; margin-right: .8rem; }
.p0 { background: #3b74c4; fill: #3b74c4; } .p1 { background: #2fa37a; fill: #2fa37a; }
.p2 { background: #e0a030; fill: #e0a030; } .p3 { background: #a56cc9; fill: #a56cc9; }
.map { display: flex; gap: 4px; height: 7rem; margin-bottom: 1rem; }
.map div { display: flex; flex-direction: column; gap: 2px; min-width: 0; flex-basis: 0; }
.map span { color: #fff; font-size: .8rem; white-space: nowrap; overflow: hidden; display: flex;
  align-items: center; text-indent: .4rem; min-height: 0; flex-basis: 0; background: #44546a; }
.chart { overflow-x: auto; } svg { width: 100%; min-width: 36rem; }
svg text { fill: var(--ink); font-size: 12px; } svg .grid { stroke: var(--line); }
svg .edge { stroke: var(--bad); stroke-width: 2; }
svg .curve { fill: none; stroke: #3b74c4; stroke-width: 3; }
svg .mark { stroke: var(--ink); stroke-dasharray: 4 3; }
)css";

std::string Escaped(const std::string& text) {
  return absl::StrReplaceAll(
      text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

std::string Key(size_t part, const std::string& detail) {
  return fmt::format(R"(<span class="part"><i class="key p{}"></i>{} {}</span>)", part,
                     kMemoryParts[part], detail);
}

std::string FactList(const std::vector<Fact>& facts) {
  std::string html = "<dl>\n";
  for (const Fact& fact : facts) {
    html += fmt::format("<dt>{}</dt><dd>{}</dd>\n", fact.label, Escaped(fact.text));
  }
  return html + "</dl>\n";
}

// Layers run from left to right, and a stage's ranks from top to bottom by their columns.
std::string SplitMap(const Plan& plan, const Cluster& cluster) {
  std::string html = R"(<p class="soft">Across: layers. Down: each device's part of them.</p>)"
                     "\n<div class=\"map\">\n";
  for (const Stage& stage : plan.stages) {
    const Range layers = stage.ranks.front().shard.layers;
    html += fmt::format(R"(<div style="flex-grow:{}">)", layers.size());
    for (const Placement& placement : stage.ranks) {
      html +=
          fmt::format(R"(<span style="flex-grow:{0}" title="{1}, {2}">{1}</span>)",
                      placement.share.column_units,
                      Escaped(DescribeDevice(cluster, placement.device)), DescribeLayers(layers));
    }
    html += "</div>\n";
  }
  return html + "</div>\n";
}

std::string RankCard(const Placement& placement, const ModelSpec& model, const Cluster& cluster) {
  const int64_t spare = SpareBytes(cluster, placement);
  const int64_t free_bytes = cluster.devices[placement.device].free_bytes;
  const double percent = 100.0 / static_cast<double>(std::max(free_bytes, placement.total_bytes()));
  const std::array<int64_t, 4> parts = PartsOf(placement);
  std::string bar;
  std::string keys;
  for (size_t i = 0; i < parts.size(); ++i) {
    bar += fmt::format(R"(<i class="p{}" style="width:{:.2f}%"></i>)", i, parts[i] * percent);
    keys += Key(i, FormatSize(parts[i]));
  }
  if (placement.host_bytes > 0) keys += "<br>" + Escaped(DescribeOffload(model, placement));
  bar += fmt::format(R"(<i class="limit" title="The load line" style="left:{:.2f}%"></i>)",
                     (placement.total_bytes() + spare) * percent);
  return fmt::format(R"(<div class="rank"><b>{}</b><p class="soft">{}</p><div class="bar">{}</div>)"
                     R"(<p class="{}">{}</p><p>{}</p></div>)"
                     "\n",
                     Escaped(DescribeDevice(cluster, placement.device)),
                     DescribeShare(model, placement.shard), bar, spare < 0 ? "bad" : "good",
                     DescribeUse(cluster, placement), keys);
}

std::string Stages(const Plan& plan, const ModelSpec& model, const Cluster& cluster) {
  std::string html;
  for (size_t i = 0; i < plan.stages.size(); ++i) {
    const std::vector<Placement>& ranks = plan.stages[i].ranks;
    if (i > 0) html += "<p class=\"handover\">&darr; activations</p>\n";
    html += fmt::format("<section class=\"stage\"><h3>Stage {}: {}{}</h3><div class=\"ranks\">\n",
                        i, DescribeLayers(ranks.front().shard.layers),
                        ranks.size() > 1 ? ", tensor parallel" : "");
    for (const Placement& placement : ranks) html += RankCard(placement, model, cluster);
    html += "</div></section>\n";
  }
  return html;
}

std::string Remedies(const Plan& plan) {
  if (plan.advice.empty() && plan.hints.empty()) return "";
  std::string html = "<h2>What would fit</h2>\n<ul>\n";
  for (const Advice& advice : plan.advice) {
    html += fmt::format("<li>{}: <code>{}</code></li>\n", Escaped(advice.text),
                        Escaped(DescribeFlags(advice)));
  }
  html += "</ul>\n";
  for (const std::string& hint : plan.hints) html += fmt::format("<p>{}</p>\n", Escaped(hint));
  return html;
}

}  // namespace

std::string HtmlReport(const Plan& plan, const ModelSpec& model, const Cluster& cluster,
                       const std::vector<ReportSection>& opening) {
  std::string html = fmt::format(
      "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
      "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
      "<link rel=\"icon\" href=\"data:,\">\n"
      "<title>Plimsoll plan: {}</title>\n<style>{}</style>\n</head>\n<body>\n",
      Escaped(model.name), kStyle);
  int level = 1;  // The first heading is the page's.
  for (const ReportSection& section : opening) {
    html += fmt::format("<h{0}>{1}</h{0}>\n{2}{3}", std::exchange(level, 2),
                        Escaped(section.heading), FactList(section.facts), section.html);
  }
  html += plan.fits ? fmt::format("<h{0}><span class=\"good\">Fits</span> on {1}</h{0}>\n", level,
                                  DescribeSplit(plan))
                    : fmt::format("<h{0} class=\"bad\">Does not fit</h{0}>\n", level);
  html += fmt::format("<p class=\"soft\">{}</p>\n", Escaped(DescribeModel(model)));
  if (!plan.fits) html += fmt::format("<p>{}</p>\n", Escaped(plan.problem));
  html += FactList(KeyFacts(plan, model, cluster)) + Remedies(plan);
  html += fmt::format("<h2>The {}split</h2>\n", plan.fits ? "" : "nearest ");
  html += SplitMap(plan, cluster) + Stages(plan, model, cluster);
  html += "<h2>Memory against context</h2>\n<p>";
  for (size_t part = 0; part < kMemoryParts.size(); ++part) html += Key(part, "");
  html += fmt::format("</p>\n<div class=\"chart\">{}</div>\n", MemoryChart(plan, model, cluster));
  if (plan.fits) {
    html += fmt::format("<h2>Speed against context</h2>\n<div class=\"chart\">{}</div>\n",
                        SpeedChart(plan));
  }
  if (const std::vector<Fact> remarks = Remarks(plan, cluster); !remarks.empty()) {
    html += "<h2>Remarks</h2>\n" + FactList(remarks);
  }
  return html + "</body>\n</html>\n";
}

}  // namespace plimsoll
