plimsoll_test(doctor_test SOURCES doctor_test.cc LIBRARIES doctor worker)
