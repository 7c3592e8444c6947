pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.c)
file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_executable(unit_tests ${test_sources} ${support_sources})
target_link_libraries(unit_tests PRIVATE tutti_orchestrator PkgConfig::CRITERION)
target_compile_definitions(unit_tests PRIVATE
  TUTTI_SOURCE_DIR="${PROJECT_SOURCE_DIR}" TUTTI_BINARY_DIR="${PROJECT_BINARY_DIR}")
add_dependencies(unit_tests tutti)

# Programs that tests start under mpirun.
file(GLOB program_sources CONFIGURE_DEPENDS programs/*.c)
foreach(source IN LISTS program_sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE tutti_orchestrator)
  add_dependencies(unit_tests ${name})
endforeach()
