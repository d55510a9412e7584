// The automatic context: the longest that is worth what it costs in speed.
//
// It never gives up more than 5% of the speed for its last 10%, nor more than 15% for all that lies
// past 32,768 tokens. Down to 4,096 tokens the first rate also compounds, so that twice the context
// may cost 29%.
#ifndef PLIMSOLL_PLANNER_SEARCH_CONTEXT_CHOICE_H_
#define PLIMSOLL_PLANNER_SEARCH_CONTEXT_CHOICE_H_

#include "planner/plan.h"
#include "planner/search/context_curve.h"

namespace plimsoll {

struct ContextChoice {
  Solution solution;
  ContextCause cause = ContextCause::kAsked;
};

// Some context must fit.
ContextChoice ChooseContext(ContextCurve& curve);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_SEARCH_CONTEXT_CHOICE_H_
