#ifndef PLIMSOLL_COORDINATOR_API_MERGED_GENERATION_H_
#define PLIMSOLL_COORDINATOR_API_MERGED_GENERATION_H_

#include <memory>
#include <vector>

#include "coordinator/request/engine.h"

namespace plimsoll {

// Reads several generations of `choices_each` choices as one, in which choice c of part p is
// choice p * choices_each + c. They are read in turn, so that none is paused for want of a reader.
// Its Next does not wait, so the parts should share an on_progress.
std::unique_ptr<Generation> MergeGenerations(std::vector<std::unique_ptr<Generation>> parts,
                                             int choices_each);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_MERGED_GENERATION_H_
