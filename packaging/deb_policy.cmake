# Run by cpack on the staged files, to put them as Debian's policy wants them.
set(share ${CPACK_TEMPORARY_DIRECTORY}/usr/share)
execute_process(COMMAND gzip --best --no-name ${share}/man/man1/tutti.1 COMMAND_ERROR_IS_FATAL ANY)

file(READ ${share}/doc/tutti/NOTICE notice)
string(REPLACE "See LICENSE." "See /usr/share/common-licenses/Apache-2.0." notice "${notice}")
file(WRITE ${share}/doc/tutti/copyright "${notice}")
file(CREATE_LINK ../../common-licenses/Apache-2.0 ${share}/doc/tutti/LICENSE SYMBOLIC)
