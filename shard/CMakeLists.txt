# The contract between the planner, the workers and the scheduler: what a device holds, and where.
plimsoll_library(shard
  SOURCES drafter_layout.cc layout.cc movable_block.cc offload_layout.cc pool_sizes.cc
    validate_shard.cc
  PUBLIC model_blocks)
