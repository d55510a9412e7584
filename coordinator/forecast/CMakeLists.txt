plimsoll_library(forecast
  SOURCES latency_chart.cc step_prices.cc traffic.cc traffic_plan.cc traffic_report.cc
          traffic_simulation.cc
  PUBLIC planner scheduler
  PRIVATE plimsoll_messages)
# Its time goes in the scheduler and the planner.
target_compile_options(forecast PRIVATE $<$<CONFIG:Release>:-O1>)
