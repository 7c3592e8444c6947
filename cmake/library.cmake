# libtutti: orchestrator/api/ and whatever it needs of the layers, with only the names of tutti.h visible.
file(GLOB api_sources CONFIGURE_DEPENDS orchestrator/api/*.c)
set(exports ${PROJECT_SOURCE_DIR}/orchestrator/api/exports.map)
add_library(tutti_api OBJECT ${api_sources})
target_link_libraries(tutti_api PUBLIC tutti_orchestrator)
add_library(tutti_shared SHARED)
target_link_libraries(tutti_shared PRIVATE tutti_api PUBLIC MPI::MPI_C)
target_link_options(tutti_shared PRIVATE LINKER:--version-script=${exports})
set_target_properties(tutti_shared PROPERTIES
  OUTPUT_NAME tutti VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${exports})
