#include "cli/terminal/status_tables.h"

#include <algorithm>

#include "base/log.h"
#include "fmt/format.h"

namespace plimsoll {

std::string AlignedTable(std::vector<std::vector<std::string>> rows) {
  for (auto& row : rows) {
    for (std::string& cell : row) cell = Printable(cell);
  }
  std::string table;
  for (const auto& row : rows) {
    for (size_t column = 0; column + 1 < row.size(); ++column) {
      size_t width = 0;
      for (const auto& any : rows) width = std::max(width, any[column].size());
      table += fmt::format("{:<{}}  ", row[column], width);
    }
    table += row.back() + "\n";
  }
  return table;
}

std::string ModelTable(const google::protobuf::RepeatedPtrField<v1::ModelStatus>& models) {
  std::vector<std::vector<std::string>> rows = {
      {"MODEL", "REPLICAS", "CONTEXT", "RUNNING", "WAITING", "STATE"}};
  for (const v1::ModelStatus& model : models) {
    const auto serving =
        std::ranges::count(model.replicas(), v1::STATE_SERVING, &v1::ReplicaStatus::state);
    const bool is_serving = model.state() == v1::STATE_SERVING;
    rows.push_back({model.name(), fmt::format("{} of {}", serving, model.wanted_replicas()),
                    model.context() > 0 ? std::to_string(model.context()) : "-",
                    std::to_string(model.activity().running_sequences()),
                    std::to_string(model.activity().waiting_sequences()),
                    !is_serving         ? model.detail()
                    : model.on_demand() ? "serving, on demand"
                                        : "serving"});
    for (const v1::ReplicaStatus& replica : model.replicas()) {
      if (model.replicas_size() == 1 || replica.state() == v1::STATE_SERVING) continue;
      rows.push_back(
          {fmt::format("  replica {}", replica.number()), "", "", "", "", replica.detail()});
    }
  }
  return AlignedTable(std::move(rows));
}

// Workers that share a cache report the same download, and each its own load.
void ShowLoadProgress(const v1::GetStatusResponse& status, ProgressBar& bar,
                      const std::string& model) {
  const v1::Worker* downloading = nullptr;
  int64_t done_bytes = 0;
  int64_t total_bytes = 0;
  for (const v1::Worker& worker : status.workers()) {
    if (!model.empty() && worker.model() != model) continue;
    if (worker.state() == v1::WORKER_STATE_DOWNLOADING) {
      if (!downloading || worker.progress_bytes() > downloading->progress_bytes())
        downloading = &worker;
    } else {
      const bool is_ready = worker.state() == v1::WORKER_STATE_READY;
      done_bytes += is_ready ? worker.progress_total_bytes() : worker.progress_bytes();
      total_bytes += worker.progress_total_bytes();
    }
  }
  if (downloading != nullptr && downloading->progress_total_bytes() > 0) {
    bar.Show("Downloading", downloading->progress_bytes(), downloading->progress_total_bytes());
  } else if (total_bytes > 0) {
    bar.Show("Loading", done_bytes, total_bytes);
  }
}

}  // namespace plimsoll
