# Other people's libraries. launch/packages installs them on Debian and Ubuntu.
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(MPI REQUIRED COMPONENTS C)
pkg_check_modules(BASE REQUIRED IMPORTED_TARGET jansson libxxhash)
pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET hwloc)
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
pkg_check_modules(ORCHESTRATOR REQUIRED IMPORTED_TARGET libconfig zlib libzip libisal)
pkg_search_module(HDF5 REQUIRED IMPORTED_TARGET hdf5-serial hdf5)
find_library(CSV_LIBRARY csv REQUIRED) # it ships no pkg-config file
target_link_libraries(PkgConfig::ORCHESTRATOR INTERFACE PkgConfig::HDF5 ${CSV_LIBRARY})

# oneDNN ships no pkg-config file. OpenMP is linked only to tell it to use one thread.
find_path(DNNL_INCLUDE_DIR dnnl.h REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)
find_library(GOMP_LIBRARY NAMES gomp libgomp.so.1 REQUIRED)
add_library(onednn INTERFACE)
target_include_directories(onednn SYSTEM INTERFACE ${DNNL_INCLUDE_DIR})
target_link_libraries(onednn INTERFACE ${DNNL_LIBRARY} ${GOMP_LIBRARY})

find_program(PROTOC_C protoc-c REQUIRED)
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
