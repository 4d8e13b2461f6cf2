# These need only Python's own library. Without Chromium, the browser's are skipped.
foreach(name server browser)
  add_test(NAME dashboard.${name}
    COMMAND /usr/bin/python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
  set_tests_properties(dashboard.${name} PROPERTIES
    ENVIRONMENT OPSMITH=$<TARGET_FILE:opsmith> SKIP_RETURN_CODE 77 TIMEOUT 600)
endforeach()
