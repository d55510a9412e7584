plimsoll_test(doctor_test SOURCES doctor_test.cc LIBRARIES doctor worker)

# The tests put it, under the real module's name, beside a copy of the executable.
add_library(faulty_cards MODULE faulty_cards.cc)
target_link_libraries(faulty_cards PRIVATE base emulated_cuda)
target_link_options(faulty_cards PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(faulty_cards PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
