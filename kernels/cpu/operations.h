// Each operation of the back end, cut into tasks for the kernels.
#ifndef PLIMSOLL_KERNELS_CPU_OPERATIONS_H_
#define PLIMSOLL_KERNELS_CPU_OPERATIONS_H_

#include <cstddef>

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/operations.h"

namespace plimsoll::cpu {

struct Context {
  const KernelTable& kernels;
  ThreadPool& pool;
  std::byte* workspace;
  int64_t workspace_bytes = 0;
};

void Execute(const Context& context, const EmbedArgs& args);
void Execute(const Context& context, const QkvArgs& args);
void Execute(const Context& context, const AttendArgs& args);
void Execute(const Context& context, const DeltaNetArgs& args);
void Execute(const Context& context, const ProjectNormedArgs& args);
void Execute(const Context& context, const GateArgs& args);
void Execute(const Context& context, const ProjectArgs& args);
void Execute(const Context& context, const GateUpArgs& args);
void Execute(const Context& context, const ExpertsArgs& args);
void Execute(const Context& context, const AddNormedArgs& args);
void Execute(const Context& context, const ConvertArgs& args);
void Execute(const Context& context, const LogitsArgs& args);
void Execute(const Context& context, const SampleArgs& args);
void Execute(const Context& context, const ProjectHeadsArgs& args);
void Execute(const Context& context, const FinishHeadsArgs& args);
void Execute(const Context& context, const AttendRowsArgs& args);
void Execute(const Context& context, const ChooseKeysArgs& args);
void Execute(const Context& context, const StreamsArgs& args);
void Execute(const Context& context, const NgramArgs& args);

}  // namespace plimsoll::cpu

#endif  // PLIMSOLL_KERNELS_CPU_OPERATIONS_H_
