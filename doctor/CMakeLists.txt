# Turns the facts that others gather into findings, and does no I/O.
plimsoll_library(doctor
  SOURCES cluster_findings.cc host_findings.cc
  PUBLIC doctor_messages planner)
