# Writes OUTPUT, which defines what common/version.h declares, if it would change.
execute_process(COMMAND git --git-dir=${SOURCE}/.git rev-parse --short=12 HEAD
                OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT commit MATCHES "^[0-9a-f]+$")
  set(commit unknown)
endif()
file(CONFIGURE OUTPUT ${OUTPUT}
     CONTENT "const char version_number[] = \"${VERSION}\";\nconst char version_commit[] = \"${commit}\";\n")
