cmake_minimum_required(VERSION 3.18)
project(heat LANGUAGES C)

include(CheckLanguage)
check_language(Fortran)
if(CMAKE_Fortran_COMPILER)
  enable_language(Fortran)
endif()

find_package(tutti REQUIRED)
add_executable(heat_c heat.c)
target_link_libraries(heat_c PRIVATE tutti::tutti m)

if(CMAKE_Fortran_COMPILER)
  find_package(MPI REQUIRED COMPONENTS Fortran)
  add_executable(heat_fortran heat.f90 ${tutti_FORTRAN_MODULE})
  target_link_libraries(heat_fortran PRIVATE tutti::tutti MPI::MPI_Fortran)
endif()
