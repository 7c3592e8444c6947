# The target `onednn`. oneDNN sums in another order when it threads, so runtime/cpu/cpu.c holds it to one thread,
# which it can do only through OpenMP, and only through the OpenMP library that oneDNN itself uses.
find_path(DNNL_INCLUDE_DIR dnnl.h REQUIRED) # it ships no pkg-config file
find_library(DNNL_LIBRARY dnnl REQUIRED)

file(STRINGS ${DNNL_INCLUDE_DIR}/oneapi/dnnl/dnnl_config.h dnnl_runtime REGEX "^#define DNNL_CPU_RUNTIME ")
string(REGEX REPLACE ".*DNNL_RUNTIME_" "" dnnl_runtime "${dnnl_runtime}")
if(NOT dnnl_runtime MATCHES "^(OMP|SEQ)$")
  message(FATAL_ERROR
    "The oneDNN in ${DNNL_INCLUDE_DIR} threads with ${dnnl_runtime}, which tutti cannot hold to one thread, so "
    "results would depend on the layout. Use one that is built with DNNL_CPU_RUNTIME=OMP or SEQ "
    "(on conda-forge, 'onednn=*=omp*').")
endif()

set(openmp_name libgomp.so.1) # for a oneDNN that names none, being static or sequential
execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${DNNL_LIBRARY} OUTPUT_VARIABLE dnnl_headers RESULT_VARIABLE failure)
if(failure)
  message(FATAL_ERROR "objdump cannot read ${DNNL_LIBRARY} (${failure}). Install binutils.")
elseif(dnnl_headers MATCHES "NEEDED +(lib(gomp|omp|iomp5)\\.so[.0-9]*)")
  set(openmp_name ${CMAKE_MATCH_1})
endif()
get_filename_component(dnnl_folder ${DNNL_LIBRARY} DIRECTORY)
find_library(DNNL_OPENMP_LIBRARY ${openmp_name} HINTS ${dnnl_folder} REQUIRED)

add_library(onednn INTERFACE)
target_include_directories(onednn SYSTEM INTERFACE ${DNNL_INCLUDE_DIR})
target_link_libraries(onednn INTERFACE ${DNNL_LIBRARY} ${DNNL_OPENMP_LIBRARY})
