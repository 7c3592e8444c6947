cmake_minimum_required(VERSION 3.19)
project(tutti VERSION 0.1.0 LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Release or Debug" FORCE)
endif()
option(TUTTI_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)
option(TUTTI_WERROR "Treat warnings as errors" OFF)
option(TUTTI_TESTS "Build the tests and the benchmarks" OFF)
option(TUTTI_FUZZ "Build the fuzzers of tests/fuzz, which need clang and TUTTI_SANITIZE" OFF)
set(TUTTI_OPTIMIZATION "" CACHE STRING "One level, such as -O0, for all files, in place of each one's own")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_FLAGS_RELEASE "-O2") # assertions stay on
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON) # the command and the library share their objects
add_compile_options(-fno-semantic-interposition)
add_compile_definitions(_GNU_SOURCE TUTTI_VERSION="${PROJECT_VERSION}")
# A fused multiply-add rounds differently from its two halves, so only those written out may exist.
add_compile_options(-ffp-contract=off -fno-math-errno)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wno-missing-field-initializers)
add_compile_options(${TUTTI_OPTIMIZATION})
if(TUTTI_WERROR)
  add_compile_options(-Werror)
endif()
if(TUTTI_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()
if(TUTTI_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
  set_property(SOURCE compiler/evaluate.c PROPERTY COMPILE_DEFINITIONS MOST_CONSTANT_GB=0.001)
endif()
include_directories(${PROJECT_SOURCE_DIR})

include(cmake/dependencies.cmake)
include(cmake/kernels.cmake)

# One library for each layer, of every source in its folder but the excluded ones.
function(tutti_layer name)
  cmake_parse_arguments(LAYER "" "EXCLUDE" "SOURCES;LINKS" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.c)
  if(LAYER_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX ${LAYER_EXCLUDE})
  endif()
  add_library(tutti_${name} STATIC ${sources} ${LAYER_SOURCES})
  target_link_libraries(tutti_${name} PUBLIC ${LAYER_LINKS})
endfunction()

tutti_layer(base LINKS PkgConfig::BASE Threads::Threads m)
tutti_layer(comm LINKS tutti_base MPI::MPI_C PkgConfig::HWLOC)
tutti_layer(runtime EXCLUDE "/runtime/cpu/kernels/" SOURCES ${KERNEL_OBJECTS} LINKS tutti_base onednn)
tutti_layer(compiler LINKS tutti_runtime onnx_proto)
tutti_layer(orchestrator EXCLUDE "/orchestrator/(api/[^/]*|cli/main\\.c)$"
  LINKS tutti_compiler tutti_comm event_proto PkgConfig::ORCHESTRATOR)

include(cmake/library.cmake)
# It holds the library's objects itself, so that one file is all that a host needs of tutti.
add_executable(tutti orchestrator/cli/main.c)
target_link_libraries(tutti PRIVATE tutti_api)

add_subdirectory(packaging)
if(TUTTI_TESTS)
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
if(TUTTI_TESTS OR TUTTI_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
