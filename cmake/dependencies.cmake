# Other people's libraries. launch/packages installs them on Debian and Ubuntu; docs/install.md has the rest.
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(MPI REQUIRED COMPONENTS C)
pkg_check_modules(BASE REQUIRED IMPORTED_TARGET jansson libxxhash)
pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET hwloc)
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
pkg_check_modules(ORCHESTRATOR REQUIRED IMPORTED_TARGET libconfig zlib libzip libisal blosc libzstd libjpeg libpng libexif)
pkg_search_module(HDF5 REQUIRED IMPORTED_TARGET hdf5-serial hdf5)
find_path(CSV_INCLUDE_DIR csv.h REQUIRED) # libcsv ships no pkg-config file
find_library(CSV_LIBRARY csv REQUIRED)
target_include_directories(PkgConfig::ORCHESTRATOR INTERFACE ${CSV_INCLUDE_DIR})
target_link_libraries(PkgConfig::ORCHESTRATOR INTERFACE PkgConfig::HDF5 ${CSV_LIBRARY})

include(${CMAKE_CURRENT_LIST_DIR}/onednn.cmake)

# Newer releases of protobuf-c have only a plugin for protoc.
find_program(PROTOC_C NAMES protoc-c protoc NAMES_PER_DIR REQUIRED)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
# The library NAME_proto, from FOLDER/NAME.proto.
function(add_proto folder name)
  add_custom_command(
    OUTPUT ${generated}/${name}.pb-c.c ${generated}/${name}.pb-c.h
    COMMAND ${PROTOC_C} --c_out=${generated} --proto_path=${PROJECT_SOURCE_DIR}/${folder} ${name}.proto
    DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/${name}.proto)
  add_library(${name}_proto STATIC ${generated}/${name}.pb-c.c)
  target_include_directories(${name}_proto SYSTEM PUBLIC ${generated})
  target_link_libraries(${name}_proto PUBLIC PkgConfig::PROTOBUF_C)
endfunction()
add_proto(compiler/onnx onnx)
add_proto(orchestrator/output event)

# Every library file that is linked, for the installed RPATH.
set(DEPENDENCY_FILES ${MPI_C_LIBRARIES} ${CSV_LIBRARY} ${ONEDNN_FILES})
foreach(module BASE HWLOC PROTOBUF_C ORCHESTRATOR HDF5)
  list(APPEND DEPENDENCY_FILES ${${module}_LINK_LIBRARIES})
endforeach()
list(FILTER DEPENDENCY_FILES INCLUDE REGEX "^/")
