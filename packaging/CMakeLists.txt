# What `cmake --install` and cpack deliver. No installed file names the prefix, so the tree can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(source ${PROJECT_SOURCE_DIR})
set(made ${CMAKE_CURRENT_BINARY_DIR})

# The folders of dependencies that the loader would not find alone, such as conda's or a module's, go into the RPATH.
foreach(library IN LISTS DEPENDENCY_FILES)
  get_filename_component(file ${library} REALPATH)
  if(NOT file MATCHES "^(/usr)?/lib(64|/${CMAKE_LIBRARY_ARCHITECTURE})?/[^/]+$")
    get_filename_component(folder ${library} DIRECTORY)
    set_property(TARGET tutti tutti_shared APPEND PROPERTY INSTALL_RPATH ${folder})
  endif()
endforeach()

set_target_properties(tutti_shared PROPERTIES EXPORT_NAME tutti)
install(TARGETS tutti)
install(TARGETS tutti_shared EXPORT tutti INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES ${source}/orchestrator/tutti.h ${source}/orchestrator/tutti_model.h
  ${source}/orchestrator/api/tutti.f90 TYPE INCLUDE)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tutti)
configure_package_config_file(tutti-config.cmake.in ${made}/tutti-config.cmake
  INSTALL_DESTINATION ${package_dir} PATH_VARS CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(${made}/tutti-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT tutti NAMESPACE tutti:: FILE tutti-targets.cmake DESTINATION ${package_dir})
install(FILES ${made}/tutti-config.cmake ${made}/tutti-config-version.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(tutti.pc.in tutti.pc @ONLY)
install(FILES ${made}/tutti.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

configure_file(tutti.1.in tutti.1 @ONLY)
install(FILES ${made}/tutti.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME tutti)

# share/tutti/ repeats the checkout's layout, so the manual's paths hold there. What the examples write stays behind.
set(share ${CMAKE_INSTALL_DATADIR}/tutti)
file(GLOB example_files RELATIVE ${source} CONFIGURE_DEPENDS ${source}/configs/*.py ${source}/configs/*/*.*
  ${source}/examples/*/*.*)
list(FILTER example_files INCLUDE REGEX
  "\\.(c|h|f90|cfg|md|py)$|/CMakeLists\\.txt$|/(convnet|heat|mlp|transformer|vae)/[^/]+\\.onnx$|/vae/samples\\.png$")
foreach(file IN LISTS example_files)
  get_filename_component(folder ${file} DIRECTORY)
  if(file MATCHES "\\.py$")
    install(PROGRAMS ${source}/${file} DESTINATION ${share}/${folder})
  else()
    install(FILES ${source}/${file} DESTINATION ${share}/${folder})
  endif()
endforeach()
install(PROGRAMS ${source}/launch/train ${source}/launch/slurm.sbatch DESTINATION ${share}/launch)

install(FILES ${source}/README.md ${source}/LICENSE ${source}/NOTICE TYPE DOC)
install(DIRECTORY ${source}/docs TYPE DOC)
file(RELATIVE_PATH doc_to_share ${CMAKE_INSTALL_FULL_DOCDIR} ${CMAKE_INSTALL_FULL_DATADIR}/tutti)
foreach(folder configs examples) # the manual links to them
  file(CREATE_LINK ${doc_to_share}/${folder} ${made}/${folder} SYMBOLIC)
  install(FILES ${made}/${folder} TYPE DOC)
endforeach()

# pip's wheel has only these. The package keeps a command of its own, since the PATH may lead to another release's.
if(SKBUILD)
  install(TARGETS tutti DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel EXCLUDE_FROM_ALL)
  install(TARGETS tutti DESTINATION tutti/bin COMPONENT wheel EXCLUDE_FROM_ALL)
  install(PROGRAMS ${source}/launch/train ${source}/launch/packages ${source}/launch/slurm.sbatch
    DESTINATION tutti/launch COMPONENT wheel EXCLUDE_FROM_ALL)
endif()

include(deb.cmake)
