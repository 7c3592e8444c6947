# A script: writes the FILES to OUTPUT, as the `embedded_files` of runtime/gpu/source.h.
set(text "#include \"runtime/gpu/source.h\"\nconst EmbeddedFile embedded_files[] = {\n")
foreach(file IN LISTS FILES)
  file(READ ${file} bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes ${bytes})
  string(APPEND text "{\"${file}\", (const unsigned char[]){${bytes}0}},\n")
endforeach()
file(WRITE ${OUTPUT} "${text}{0}};\n")
