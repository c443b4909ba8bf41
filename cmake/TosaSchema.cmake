# Generates the accessors, builders and verifier for TOSA files from src/tosa/schema.fbs.
block()
  set(schema "${PROJECT_SOURCE_DIR}/src/tosa/schema.fbs")
  set(folder "${PROJECT_BINARY_DIR}/generated")
  add_custom_command(OUTPUT "${folder}/tosa/schema_generated.h"
    COMMAND flatbuffers::flatc --cpp --scoped-enums --reflect-names --no-warnings
            -o "${folder}/tosa" "${schema}"
    DEPENDS "${schema}" flatbuffers::flatc VERBATIM)
  target_sources(narrowcast PRIVATE "${folder}/tosa/schema_generated.h")
  target_include_directories(narrowcast SYSTEM PRIVATE "${folder}")
endblock()
