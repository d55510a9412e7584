find_package(yaml-cpp REQUIRED)

plimsoll_library(planner
  SOURCES
    # Memory
    budget.cc capacity.cc cuts.cc layout.cc prices.cc validate_shard.cc
    # Inputs
    catalogue.cc cluster.cc cluster_builder.cc cluster_file.cc cluster_file_writer.cc
    cluster_flags.cc links.cc options.cc spelling.cc spill.cc
    # Search
    dealer.cc fit_search.cc lineup.cc long_steps.cc outlook.cc search.cc speed.cc speed_search.cc
    split.cc
    # The plan and its reports
    advice.cc explanation.cc html_report.cc memory_chart.cc plan.cc prediction.cc report_parts.cc
    move_plan.cc text_report.cc wording.cc
  PUBLIC base
  PRIVATE model yaml-cpp)
