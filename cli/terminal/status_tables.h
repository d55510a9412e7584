// Parts of a coordinator's status, as several commands show them.
#ifndef PLIMSOLL_CLI_TERMINAL_STATUS_TABLES_H_
#define PLIMSOLL_CLI_TERMINAL_STATUS_TABLES_H_

#include <string>
#include <vector>

#include "cli/terminal/progress_bar.h"
#include "plimsoll/v1/cluster.pb.h"

namespace plimsoll {

// Each row ends with a newline. Cells may hold any text.
std::string AlignedTable(std::vector<std::vector<std::string>> rows);
// A row for each model, and under it one for each of its replicas that does not serve.
std::string ModelTable(const google::protobuf::RepeatedPtrField<v1::ModelStatus>& models);
// Of that model's workers, or of all.
void ShowLoadProgress(const v1::GetStatusResponse& status, ProgressBar& bar,
                      const std::string& model = "");

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_TERMINAL_STATUS_TABLES_H_
