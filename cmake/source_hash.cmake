# A script: writes to HEADER a hash of the files that LIST names, one to a line. Ranks compare it, so that builds of the
# same sources may share a launch, whatever their compiler or CPU, and no others may.
file(STRINGS ${LIST} sources ENCODING UTF-8)
set(hashes "")
foreach(source IN LISTS sources)
  file(SHA256 ${source} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 hash "${hashes}")
string(SUBSTRING ${hash} 0 16 hash)
file(WRITE ${HEADER} "#define TUTTI_SOURCE_HASH 0x${hash}U\n")
