# Puts the files of src/report/page together as one document, and compiles that into the library.

# The form in which a Content-Security-Policy allows an inline element: its SHA-256 in base 64.
function(policy_hash result text)
  set(digits "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/")
  string(SHA256 hex "${text}")
  set(encoded "")
  foreach(start RANGE 0 63 3)
    # Three hexadecimal digits make two in base 64.
    string(SUBSTRING "${hex}00" ${start} 3 bits)
    foreach(shift 6 0)
      math(EXPR index "(0x${bits} >> ${shift}) & 63")
      string(SUBSTRING "${digits}" ${index} 1 digit)
      string(APPEND encoded "${digit}")
    endforeach()
  endforeach()
  string(SUBSTRING "${encoded}" 0 43 encoded)
  set(${result} "sha256-${encoded}=" PARENT_SCOPE)
endfunction()

# Joins the named files of the page. A change to any of them configures the build again.
function(read_page_files result)
  set(joined "")
  foreach(name IN LISTS ARGN)
    set(path "${PROJECT_SOURCE_DIR}/src/report/page/${name}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${path}")
    file(READ "${path}" text)
    string(APPEND joined "${text}")
  endforeach()
  set(${result} "${joined}" PARENT_SCOPE)
endfunction()

block()
  read_page_files(page page.html)
  read_page_files(style page.css)
  read_page_files(script
    dom.js wording.js verdict.js causes.js modules.js chart.js error_chart.js
    range_chart.js trade_off_chart.js table.js main.js)
  policy_hash(style_hash "${style}")
  policy_hash(script_hash "${script}")
  string(CONFIGURE "${page}" page @ONLY)

  set(source "${PROJECT_BINARY_DIR}/generated/report_page.cc")
  file(CONFIGURE OUTPUT "${source}" @ONLY CONTENT [[
#include "report/page.h"

std::string_view narrowcast::page_template() { return R"page(@page@)page"; }
]])
  target_sources(narrowcast PRIVATE "${source}")
endblock()
