# The target `onednn`, which is empty in a build without oneDNN. Only products in native bfloat16 use it.
set(TUTTI_ONEDNN AUTO CACHE STRING "Use oneDNN for bfloat16 instructions: ON, OFF, or AUTO for where it is installed")
add_library(onednn INTERFACE)
if(NOT TUTTI_ONEDNN)
  return()
endif()

# oneDNN sums in another order when it threads, so runtime/cpu/onednn.c holds it to one thread, which it can do only
# through OpenMP, and only through the OpenMP library that oneDNN itself uses.
find_path(DNNL_INCLUDE_DIR dnnl.h) # it ships no pkg-config file
find_library(DNNL_LIBRARY dnnl)
set(obstacle "")
if(DNNL_INCLUDE_DIR AND DNNL_LIBRARY)
  file(STRINGS ${DNNL_INCLUDE_DIR}/oneapi/dnnl/dnnl_config.h dnnl_runtime REGEX "^#define DNNL_CPU_RUNTIME ")
  string(REGEX REPLACE ".*DNNL_RUNTIME_" "" dnnl_runtime "${dnnl_runtime}")
  if(NOT dnnl_runtime MATCHES "^(OMP|SEQ)$")
    set(obstacle "the one in ${DNNL_INCLUDE_DIR} threads with ${dnnl_runtime}, which tutti cannot hold to one thread")
  endif()
else()
  set(obstacle "dnnl.h or libdnnl is missing")
endif()
if(obstacle AND TUTTI_ONEDNN STREQUAL "AUTO")
  message(STATUS "Building without oneDNN, so bfloat16 will be no faster than float32: ${obstacle}")
  return()
elseif(obstacle)
  message(FATAL_ERROR
    "Cannot use oneDNN: ${obstacle}. Install one that is built with DNNL_CPU_RUNTIME=OMP or SEQ (libdnnl-dev, or on "
    "conda-forge 'onednn=*=omp*'), or build with -DTUTTI_ONEDNN=OFF.")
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

set(ONEDNN_FILES ${DNNL_LIBRARY} ${DNNL_OPENMP_LIBRARY})
target_compile_definitions(onednn INTERFACE HAVE_ONEDNN)
target_include_directories(onednn SYSTEM INTERFACE ${DNNL_INCLUDE_DIR})
target_link_libraries(onednn INTERFACE ${ONEDNN_FILES})
