# NAME.c becomes bench/NAME in the build folder.
file(GLOB bench_sources CONFIGURE_DEPENDS *.c)
foreach(source IN LISTS bench_sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(bench_${name} ${source})
  set_target_properties(bench_${name} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(bench_${name} PRIVATE tutti_orchestrator)
endforeach()
