# The simulator must notice these bugs. Each is planted in a copy of one source, whose object then takes the
# place of the library's, and the test passes only if a seed fails.
function(plant_bug name source original planted)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${source})
  file(READ ${PROJECT_SOURCE_DIR}/${source} text)
  string(REPLACE "${original}" "${planted}" changed "${text}")
  if(changed STREQUAL text)
    message(FATAL_ERROR "${source} no longer has the line in which to plant ${name}")
  endif()
  set(copy ${CMAKE_CURRENT_BINARY_DIR}/planted/${name}.c)
  file(CONFIGURE OUTPUT ${copy} CONTENT "@changed@" @ONLY)
  file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/*.c)
  add_executable(planted_${name} ${sources} ${copy})
  set_target_properties(planted_${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_link_libraries(planted_${name} PRIVATE drover_test_support drover_server drover_worker)
  add_test(NAME planted_${name} COMMAND planted_${name} no_seed_breaks)
  set_tests_properties(planted_${name} PROPERTIES PASS_REGULAR_EXPRESSION "seed [0-9]+ at [0-9]+ ms: ")
endfunction()

plant_bug(send_before_commit coordinator/server/service.c
          "TRY(store_commit(self->store, err));" "send_outbox(self); TRY(store_commit(self->store, err));")
plant_bug(no_attempt_check coordinator/core/core.c "attempt_find(worker, event->attempt)" "worker->slots[0].first")
plant_bug(attempts_numbered_from_the_state coordinator/server/service.c
          "first_attempts(options->random)" "first_attempts(self->epoch << 40)")
plant_bug(team_adopted_without_members coordinator/core/attempts.c "!queue_has_teams(run->jobs[job].queue)" "true")
