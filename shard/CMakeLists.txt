# The contract between the planner, the workers and the scheduler: what a device holds, and where.
plimsoll_library(shard SOURCES layout.cc validate_shard.cc PUBLIC base)
