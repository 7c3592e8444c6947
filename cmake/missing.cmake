# Says what to install. It comes before project(), which fails without a compiler.
function(refuse_missing what packages)
  message(FATAL_ERROR
    "tutti cannot be built without ${what}. On Debian or Ubuntu, run:\n"
    "  sudo apt-get install ${packages}\n"
    "docs/install.md has the way for other systems, and for clusters where you are not root.")
endfunction()

if(NOT CMAKE_C_COMPILER AND NOT CMAKE_TOOLCHAIN_FILE)
  separate_arguments(chosen UNIX_COMMAND "$ENV{CC}")
  find_program(ANY_C_COMPILER NAMES ${chosen} cc gcc clang)
  if(NOT ANY_C_COMPILER)
    refuse_missing("a C compiler" build-essential)
  endif()
endif()
